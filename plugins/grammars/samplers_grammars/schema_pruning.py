"""Takes out of a schema the parts that forbid nothing, which the engines would refuse."""

from __future__ import annotations

import json
from typing import Any

from samplers_grammars.schema_keywords import CONSTRAINTS
from samplers_grammars.schema_refs import targets_of
from samplers_grammars.schema_walk import places


def pruned(text: str) -> Any:
    """Return the schema that a checked JSON text holds. It allows the same documents."""
    schema = json.loads(text)
    found = dict(places(schema))
    # What a `$ref` leads into must stay where it is.
    targets = set(targets_of(found).values()) if '"$ref"' in text else set()
    in_use = {target[:length] for target in targets for length in range(len(target) + 1)}
    for keys, inner in reversed(found.items()):  # inner ones first
        if not isinstance(inner, dict):
            continue
        for word in [word for word in inner if _is_idle(word, inner)]:
            if (*keys, word) not in in_use:
                del inner[word]
        for word in ("anyOf", "oneOf"):
            possible = [branch for branch in inner.get(word, ()) if not _allows_none(branch)]
            if possible and (*keys, word) not in in_use:
                inner[word] = possible
    return schema


def _is_idle(word: str, schema: dict[str, Any]) -> bool:
    """Return whether a keyword of the schema forbids no document."""
    value = schema[word]
    if word == "uniqueItems":
        return value is False or schema.get("maxItems", 2) <= 1
    if word == "propertyNames":
        return _allows_all(value) or _constraints(value) == {"type": "string"}
    if word == "not":
        return _allows_none(value)
    if word in ("if", "then", "else"):
        return "if" not in schema or all(_allows_all(schema.get(w, True)) for w in ("then", "else"))
    if word in ("contains", "minContains", "maxContains"):
        is_free = schema.get("minContains") == 0 and "maxContains" not in schema
        return is_free or "contains" not in schema
    if word in ("dependencies", "dependentRequired", "dependentSchemas"):
        return all(entry == [] or _allows_all(entry) for entry in value.values())
    if word in ("unevaluatedItems", "unevaluatedProperties", "additionalItems"):
        return _allows_all(value)
    return False


def _constraints(schema: Any) -> dict[str, Any] | None:
    return {w: schema[w] for w in schema.keys() & CONSTRAINTS} if isinstance(schema, dict) else None


def _allows_all(schema: Any) -> bool:
    return schema is True or _constraints(schema) == {}


def _allows_none(schema: Any) -> bool:
    return schema is False or (isinstance(schema, dict) and _allows_all(schema.get("not")))
