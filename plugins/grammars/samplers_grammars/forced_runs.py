"""Guesses, on the high side, whether a source can force a vast run of text.

llguidance works out all of a forced run in one step, which a few rules that repeat each other can
make last for minutes in mid-output.
"""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from samplers_grammars import lark_text
from samplers_grammars.schema_refs import targets_of
from samplers_grammars.schema_walk import children, places

_VAST = 50_000  # bytes
_DEFINITION = re.compile(r"^[ \t]*[?!]?([\w-]+)[^:\n]{0,200}:", re.MULTILINE)
_REPEAT = re.compile(r"[{~]\s*(\d{1,20})")


class _Part(NamedTuple):
    size: int
    inner: list[Any]
    repeats: int


def in_schema(schema: Any) -> bool:
    return _size(_parts_of(schema)) >= _VAST


def in_lark(text: str) -> bool:
    schemas = [_size(_parts_of(json.loads(schema))) for schema in lark_text.schemas(text)]
    _, *pieces = _DEFINITION.split(lark_text.replace_schemas(text, lambda schema: ""))
    parts: dict[str, _Part] = {}
    for name, body in zip(pieces[::2], pieces[1::2], strict=True):
        repeats = 1
        for count in _REPEAT.findall(body):
            repeats = min(repeats * max(int(count), 1), _VAST)
        size = len(body) + body.count("%json") * max(schemas, default=0)
        parts[name] = _Part(size, re.findall(r"[\w-]+", body), repeats)
    return _size(parts) >= _VAST


def _parts_of(schema: Any) -> dict[Any, _Part]:
    found = dict(places(schema))
    targets = targets_of(found)
    parts = {}
    for keys, inner in found.items():
        if isinstance(inner, dict):
            texts = [inner.get(word) for word in ("const", "enum", "required", "pattern")]
            size = len(json.dumps(texts)) + int(inner.get("minLength", 0))
            links = [keys + more for more, _ in children(inner) if more[0] != "$defs"]
            links += [targets[keys]] if keys in targets else []
            parts[keys] = _Part(size, links, max(int(inner.get("minItems", 1)), 1))
    return parts


def _size(parts: Mapping[Any, _Part]) -> int:
    """Of the largest part, with those inside it written out. A circle is taken once."""
    sizes: dict[Hashable, int] = {}

    def measure(name: Hashable) -> int:
        if name in parts and name not in sizes:
            size, inner, repeats = parts[name]
            sizes[name] = 0
            sizes[name] = min((size + sum(map(measure, inner))) * repeats, _VAST)
        return sizes.get(name, 0)

    try:
        return max(map(measure, parts), default=0)
    except RecursionError:
        return _VAST
