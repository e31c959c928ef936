"""Visits the schemas inside a schema, and not the data in it, such as an `enum`'s values."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from typing import Any

from samplers import SamplerError
from samplers.toolkit import quote

_BY_NAME = (
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "$defs",
    "definitions",
)
_ONE_OR_LIST = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)


Keys = tuple[str | int, ...]


def subschemas(schema: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each object subschema with its JSON path, outermost first, following no `$ref`."""
    for keys, inner in places(schema):
        if isinstance(inner, dict):
            yield path_of(keys), inner


def places(schema: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Yield each subschema, boolean ones included, with the keys that lead to it."""
    if isinstance(schema, dict | bool):
        yield keys, schema
        for more, inner in children(schema):
            yield from places(inner, keys + more)


def children(schema: Any) -> Iterator[tuple[Keys, Any]]:
    for keyword, value in schema.items() if isinstance(schema, dict) else ():
        if keyword in _BY_NAME and isinstance(value, dict):
            yield from (((keyword, name), inner) for name, inner in value.items())
        elif keyword in _ONE_OR_LIST and isinstance(value, list):
            yield from (((keyword, index), inner) for index, inner in enumerate(value))
        elif keyword in _ONE_OR_LIST:
            yield (keyword,), value


def path_of(keys: Keys) -> str:
    return functools.reduce(step, keys, "$")


def refusal(keys: Keys, keyword: str, reason: str) -> SamplerError:
    path = path_of(keys)
    path = path if len(path) <= 200 else f"{path[:100]}...{path[-100:]}"
    return SamplerError(f"{quote(keyword)} at {path} {reason}")


def step(path: str, key: str | int) -> str:
    is_plain = isinstance(key, str) and key.removeprefix("$").isidentifier()
    return f"{path}.{key}" if is_plain else f"{path}[{json.dumps(key)}]"
