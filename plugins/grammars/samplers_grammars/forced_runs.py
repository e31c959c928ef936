"""Estimates, erring high, whether a source can force a very long run of text.

llguidance works out all of a forced run in one step, which a few rules that repeat each other can
make last for minutes in mid-output.
"""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from samplers_grammars import lark_text
from samplers_grammars.engines import Source
from samplers_grammars.schema_refs import targets_of
from samplers_grammars.schema_walk import children, places

_VAST, _PER_EFFORT = 50_000, 10_000  # bytes
_PATTERN_PIECE = re.compile(
    r"\\[xupP]\{[^}]*\}|\\.|\[(?:\\.|[^\]\\])*\]?|\{\s*(\d{1,20})[^}]{0,40}\}|.", re.DOTALL
)
_REPEAT = re.compile(r"[{~]\s*(\d{1,20})")


class _Part(NamedTuple):
    size: int
    inner: list[Any]
    repeats: int


def may_be_vast(source: Source) -> bool:
    """Return whether the source may force more text than its effort allows."""
    most = _VAST if source.effort is None else min(_PER_EFFORT * source.effort, _VAST)
    if source.kind == "json_schema":
        return _size(_parts_of(json.loads(source.text))) >= most
    if source.kind == "choice":
        return max(map(len, json.loads(source.text))) >= most
    if source.kind == "quote":
        return len(source.text) >= most
    return (_in_pattern if source.kind == "regex" else _in_lark)(source.text) >= most


def _in_pattern(pattern: str) -> int:
    """Return the pattern's length with each counted repeat written out."""
    groups, last = [0], 0  # the length so far of each open group, and that of the last atom
    for piece in _PATTERN_PIECE.finditer(pattern):
        if piece[1]:
            groups[-1] += min(last * max(int(piece[1]) - 1, 0), _VAST)
            last = min(last * max(int(piece[1]), 1), _VAST)
        elif piece[0] == "(":
            groups.append(0)
        else:
            last = groups.pop() if piece[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)


def _in_lark(text: str) -> int:
    schemas = [_size(_parts_of(json.loads(schema))) for schema in lark_text.schemas(text)]
    parts: dict[str, _Part] = {}
    for name, body in lark_text.definitions(text):
        repeats = 1
        for count in _REPEAT.findall(body):
            repeats = min(repeats * max(int(count), 1), _VAST)
        size = len(body) + body.count("%json") * max(schemas, default=0)
        parts[name] = _Part(size, re.findall(r"[\w-]+", body), repeats)
    return _size(parts)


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
    """Return the size of the largest part when expanded. A cycle counts once."""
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
