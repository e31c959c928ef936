"""Refuses a source before any engine compiles it for a tokenizer."""

from __future__ import annotations

import itertools
import json
import math
import re
from typing import Any

from samplers import SamplerError
from samplers.toolkit import BoundedCache
from samplers_grammars import engines, lark_text, limits
from samplers_grammars.engines import Source
from samplers_grammars.schema_keywords import CONSTRAINTS, check_keywords, draft_of
from samplers_grammars.schema_refs import check_references
from samplers_grammars.schema_text import as_text
from samplers_grammars.schema_walk import Keys, places, refusal

# Text whose brackets and bars are no syntax. What never closes takes the rest, in one pass.
_PATTERN_LITERAL = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]?", re.DOTALL)
_LARK_LITERAL = re.compile(r'(?://|#).*|"(?:\\.|[^"\\\n])*"?|/(?:\\.|[^/\\])*/?')
_LARK_OPTIONS = re.compile(r"%llguidance(?!\s*\{\s*\})")
_LARK_DEFINITION = re.compile(r"^[ \t]*[?!]?\w[^:\n]*:", re.MULTILINE)


_compile_times: BoundedCache[float] = BoundedCache(limits.CHECKED_BYTES)


def check(source: Source, engine: str | None) -> None:
    """Refuse a source that is invalid, past a limit, or too slow to compile for its effort."""
    key = source._replace(effort=None), engine
    allowed = limits.SECONDS_PER_EFFORT * (source.effort or math.inf)
    if (seconds := _compile_times.get(key)) is None:
        seconds = _try(*key)
        _compile_times.put(key, seconds, source.size)
    if seconds > allowed:
        raise SamplerError(
            f"it takes {seconds * 1000:.0f} ms to compile, and effort={source.effort} allows "
            f"{allowed * 1000:.0f}. Make it simpler. A server's max_cost sets the effort."
        )


def _try(source: Source, engine: str | None) -> float:
    if source.kind == "json_schema":
        _check_schemas([json.loads(source.text)])
    elif source.kind == "regex":
        _check_pattern(source.text)
    elif source.kind == "choice":
        size = len("".join(json.loads(source.text)).encode())
        limits.check("the options", size, limits.LONG_BYTES, "bytes in all")
    elif source.kind == "quote":
        limits.check("the text", len(source.text.encode()), limits.BYTES, "bytes")
    elif source.kind == "tags":
        _check_schemas([json.loads(tag["schema"]) for tag in json.loads(source.text)])
    else:
        _check_lark(source.text)
    return engines.find(engine).check(source)


def _check_schemas(schemas: list[Any]) -> None:
    found = [dict(places(schema)) for schema in schemas]
    limits.check("a schema", sum(map(len, found)), limits.SUBSCHEMAS, "subschemas")
    for schema, inside in zip(schemas, found, strict=True):
        if schema is False:
            raise SamplerError("the schema is false, which allows no output.")
        draft = draft_of(schema)
        for keys, inner in inside.items():
            if isinstance(inner, dict):
                _check_sizes(keys, inner)
                check_keywords(keys, inner, draft)
                if keys and "$schema" in inner and draft_of(inner) != draft:
                    raise refusal(keys, "$schema", "names another draft than the whole schema's.")
        check_references(inside)


def _check_sizes(keys: Keys, schema: dict[str, Any]) -> None:
    for word, value in schema.items():
        try:
            if word in CONSTRAINTS and word != "const" and isinstance(value, list | dict):
                limits.check("it", len(value), limits.BRANCHES, "entries")
            if word == "pattern" and isinstance(value, str):
                _check_pattern(value)
            if word == "patternProperties" and isinstance(value, dict):
                for pattern in value:
                    _check_pattern(pattern)
        except SamplerError as error:
            raise refusal(keys, word, f"is too large: {error}") from None


def _check_pattern(pattern: str) -> None:
    limits.check("a pattern", len(pattern.encode()), limits.PATTERN_BYTES, "bytes")
    syntax = _PATTERN_LITERAL.sub("", pattern)
    limits.check("a pattern", _depth(syntax), limits.DEPTH, "levels of brackets")
    limits.check("a pattern", syntax.count("|") + 1, limits.BRANCHES, "alternatives")


def _check_lark(text: str) -> None:
    limits.check("a grammar", len(text.encode()), limits.BYTES, "bytes")
    if _LARK_OPTIONS.search(text):
        raise SamplerError(
            "%llguidance could switch llguidance's checks off. Remove it, or leave it empty: {}."
        )
    try:
        _check_schemas([json.loads(as_text(schema)) for schema in lark_text.schemas(text)])
    except SamplerError as error:
        raise SamplerError(f"in %json, {error}") from None
    syntax = _LARK_LITERAL.sub("", lark_text.replace_schemas(text, lambda schema: ""))
    limits.check("a grammar", _depth(syntax), limits.DEPTH, "levels of brackets")
    definitions = len(_LARK_DEFINITION.findall(syntax))
    limits.check("a grammar", definitions, limits.BRANCHES, "rules and terminals")


def _depth(syntax: str) -> int:
    steps = (1 if mark in "([" else -1 for mark in re.findall(r"[()\[\]]", syntax))
    return max(itertools.accumulate(steps), default=0)
