"""Validates the items of a `tags` sampler, and matches them to its triggers."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from samplers import SamplerError
from samplers.toolkit import quote
from samplers_grammars import limits
from samplers_grammars.schema_text import as_text

_KEYS = "begin", "schema", "end"


class Item(Mapping[str, str]):
    """One tag, as a mapping that can be hashed. Its schema is compact JSON text."""

    def __init__(self, begin: str, schema: str, end: str) -> None:
        self._parts = dict(zip(_KEYS, (begin, schema, end), strict=True))

    def __getitem__(self, key: str) -> str:
        return self._parts[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __hash__(self) -> int:
        return hash(tuple(self.values()))

    def __repr__(self) -> str:
        return repr(self._parts)


def read_items(given: Sequence[Any], triggers: Sequence[str]) -> tuple[Item, ...]:
    """Return the items, or refuse the first that is malformed or does not fit the triggers."""
    items, size = [], len("".join(triggers).encode())
    for index, one in enumerate(given):
        try:
            items.append(_read(one, triggers))
        except SamplerError as error:
            raise SamplerError(f"in items[{index}], {error}") from None
        size += len("".join(items[-1].values()).encode())
        limits.check("the items and triggers", size, limits.BYTES, "bytes in all")
    for trigger in triggers:
        if not any(item["begin"].startswith(trigger) for item in items):
            raise SamplerError(
                f"no item's begin starts with the trigger {quote(trigger)}, so nothing could "
                "follow it. Remove it, or add an item."
            )
    return tuple(items)


def as_json(items: Sequence[Item], triggers: Sequence[str]) -> str:
    """Return the JSON text of a list of the items, each with its own `trigger`."""
    tags = [{**item, "trigger": next(filter(item["begin"].startswith, triggers))} for item in items]
    return json.dumps(tags, ensure_ascii=False)


def _read(given: Any, triggers: Sequence[str]) -> Item:
    if not isinstance(given, Mapping) or given.keys() != set(_KEYS):
        raise SamplerError(f'the keys must be "begin", "schema" and "end"; got {quote(given)}.')
    for key in "begin", "end":
        text = given[key]
        if not isinstance(text, str) or text.encode(errors="replace").decode() != text:
            raise SamplerError(f"{key} must be a string of valid Unicode; got {quote(text)}.")
    if (count := sum(map(given["begin"].startswith, triggers))) != 1:
        raise SamplerError(
            f"begin must start with exactly one trigger; {quote(given['begin'])} starts with "
            f"{count} of {quote(list(triggers))}."
        )
    return Item(given["begin"], as_text(given["schema"]), given["end"])
