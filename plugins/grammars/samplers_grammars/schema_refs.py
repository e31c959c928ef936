"""Refuses dangling, external and circular references, and excessive branching."""

from __future__ import annotations

import graphlib
import math
import urllib.parse
from typing import Any

from samplers.toolkit import quote
from samplers_grammars import limits
from samplers_grammars.schema_walk import Keys, children, refusal

Places = dict[Keys, Any]

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def check_references(places: Places) -> None:
    targets = targets_of(places)
    _check_loops(places, targets)
    _check_combinations(places, targets)


def targets_of(places: Places) -> dict[Keys, Keys]:
    objects = {keys: schema for keys, schema in places.items() if isinstance(schema, dict)}
    known = {_pointer(keys): keys for keys in places}
    moved: set[Keys] = set()  # under an inner `$id`, where engines disagree on what "#" means
    for keys, schema in objects.items():
        names = [str(schema.get(word, "#")) for word in ("$id", "id")]
        if keys and (keys[:-1] in moved or keys[:-2] in moved or {n[:1] for n in names} != {"#"}):
            moved.add(keys)
            continue
        anchors = {f"#{schema.get('$anchor', '')}", *(n for n in names if n.startswith("#"))}
        for anchor in anchors - {"#"}:
            if not anchor.startswith("#/") and known.setdefault(anchor, keys) != keys:
                raise refusal(keys, "$anchor", f"repeats the name {quote(anchor)}.")
    targets = {}
    for keys, schema in objects.items():
        for word in (word for word in _REFERENCES if word in schema):
            text = schema[word]
            if not isinstance(text, str) or not text.startswith("#"):
                reason = f"must start with '#', since nothing is fetched; got {quote(text)}."
                raise refusal(keys, word, reason)
            if keys in moved:
                raise refusal(keys, word, "is under an inner '$id', which changes it. Remove that.")
            if (target := known.get(urllib.parse.unquote(text))) is None:
                reason = f"leads to no schema: {quote(text)}. Keep shared ones under '$defs'."
                raise refusal(keys, word, reason)
            targets[keys] = target
    return targets


def _pointer(keys: Keys) -> str:
    return "#" + "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in keys)


def _check_loops(places: Places, targets: dict[Keys, Keys]) -> None:
    """Refuse a cycle of references that does not pass through an item or a property."""
    edges = {
        keys: [keys + more for more, _ in children(schema) if more[0] in _IN_PLACE]
        + ([targets[keys]] if keys in targets else [])
        for keys, schema in places.items()
    }
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        keys = next(keys for keys in error.args[1] if keys in targets)
        raise refusal(keys, "$ref", "leads back to itself, with no value in between.") from None


def _check_combinations(places: Places, targets: dict[Keys, Keys]) -> None:
    """Refuse too many combinations of branches for one value, which an engine would expand."""
    counts: dict[Keys, int] = {}

    def count(keys: Keys, depth: int) -> int:
        if depth > limits.DEPTH:
            raise refusal(
                keys, "$ref", f"is in a chain of over {limits.DEPTH} schemas for one value."
            )
        if keys not in counts:
            parts: dict[Any, list[int]] = {word: [] for word in ("allOf", "anyOf", "oneOf")}
            for more, _ in children(places[keys]):
                if more[0] in parts:
                    parts[more[0]].append(count(keys + more, depth + 1))
            factors = [*parts["allOf"], sum(parts["anyOf"]), sum(parts["oneOf"])]
            factors += [count(targets[keys], depth + 1)] if keys in targets else []
            factors = [factor for factor in factors if factor > 1]
            counts[keys] = math.prod(factors)
            if len(factors) > 1 and counts[keys] > limits.COMBINATIONS:
                word = next(word for word in parts if parts[word])
                reason = f"may have at most {limits.COMBINATIONS} combinations of branches."
                raise refusal(keys, word, reason)
        return counts[keys]

    for keys in places:
        count(keys, 0)
