"""Visits the schemas inside a schema, and not the data in it, such as an `enum`'s values."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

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


def subschemas(schema: Any, path: str = "$") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each schema that is an object, outer ones first, with its JSON path. It follows no `$ref`."""
    if not isinstance(schema, dict):
        return
    yield path, schema
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            for name, inner in value.items():
                yield from subschemas(inner, step(step(path, keyword), name))
        elif keyword in _ONE_OR_LIST and isinstance(value, list):
            for index, inner in enumerate(value):
                yield from subschemas(inner, step(step(path, keyword), index))
        elif keyword in _ONE_OR_LIST:
            yield from subschemas(value, step(path, keyword))


def step(path: str, key: str | int) -> str:
    is_plain = isinstance(key, str) and key.removeprefix("$").isidentifier()
    return f"{path}.{key}" if is_plain else f"{path}[{json.dumps(key)}]"
