"""Refuses a keyword that is unknown, which every engine would ignore, or has an invalid value."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from samplers.toolkit import extras, quote, suggestion
from samplers_grammars.schema_walk import Keys, refusal

CONSTRAINTS = frozenset(
    """type enum const format pattern minLength maxLength $ref $dynamicRef $recursiveRef
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf allOf anyOf oneOf not if then else
    items prefixItems additionalItems unevaluatedItems minItems maxItems uniqueItems
    contains minContains maxContains properties patternProperties additionalProperties
    unevaluatedProperties propertyNames required minProperties maxProperties
    dependencies dependentRequired dependentSchemas""".split()  # noqa: SIM905
)
# These forbid no document. The last two lines are common outside the standard.
_HARMLESS = frozenset(
    """$schema $id id $anchor $dynamicAnchor $recursiveAnchor $vocabulary $defs definitions $comment
    title description default examples deprecated readOnly writeOnly
    contentEncoding contentMediaType contentSchema
    discriminator nullable example externalDocs xml self version name comment propertyOrdering
    markdownDescription enumDescriptions enumNames deprecationMessage errorMessage""".split()  # noqa: SIM905
)
_WRAPPERS = ("function", "parameters", "input_schema", "json_schema", "schema")
_DRAFTS = {
    "draft-04": "Draft4Validator",
    "draft-06": "Draft6Validator",
    "draft-07": "Draft7Validator",
    "draft/2019-09": "Draft201909Validator",
    "draft/2020-12": "Draft202012Validator",
}
_NEWEST = "draft/2020-12"


def draft_of(schema: Any) -> str:
    """Return the schema's draft. A custom `$schema` is not fetched, and counts as the newest."""
    named = schema.get("$schema") if isinstance(schema, dict) else None
    found = re.match(r"https?://json-schema\.org/(.+)/schema", str(named))
    if found and found[1] not in _DRAFTS:
        raise refusal((), "$schema", f"must name one of: {', '.join(_DRAFTS)}.")
    return found[1] if found else _NEWEST


def check_keywords(keys: Keys, schema: dict[str, Any], draft: str) -> None:
    """Refuse unknown or invalid keywords in one schema, without visiting its subschemas."""
    for word in schema:
        if word == "x-guidance":
            raise refusal(keys, word, "could switch llguidance's checks off. Remove it.")
        if word == "nullable" and schema[word] is True:
            raise refusal(keys, word, "would be ignored. Add \"null\" to 'type'.")
        if word in _WRAPPERS and not keys:
            raise refusal(
                keys, word, "is part of a tool or an API's request. Pass the schema inside."
            )
        if word not in CONSTRAINTS and word not in _HARMLESS and not word.startswith(("x-", "_")):
            hint = suggestion(word, CONSTRAINTS | _HARMLESS) or " Start a note's name with 'x-'."
            raise refusal(keys, word, f"is no keyword of JSON Schema, and would be ignored.{hint}")
    # The engines enforce these whatever the draft, so they must be valid whatever the draft.
    newer = {
        word: schema[word] for word in schema if word not in _validator(draft).schema["properties"]
    }
    for part, part_draft in ((schema, draft), (newer, _NEWEST)):
        for error in _validator(part_draft).iter_errors(part) if part else ():
            # Only draft 4's "'a' is a dependency of 'b'" has no path.
            word = str(error.path[0]) if error.path else error.message.split("'")[-2]
            reason = error.message.replace(repr(error.instance), quote(error.instance))
            raise refusal(keys, word, f"is invalid: {reason:.200}.")
    if "prefixItems" in newer:  # it would exempt the first items from `items`
        raise refusal(keys, "prefixItems", f"is no keyword of {draft}, which '$schema' names.")


@functools.cache
def _validator(draft: str) -> Any:
    """Return a validator for the draft's metaschema, flattened to run ten times as fast."""
    jsonschema = extras.load("jsonschema", "grammars", ["jsonschema"])
    import referencing
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

    kind = getattr(jsonschema, _DRAFTS[draft])

    def inline(value: Any, resolver: Any) -> Any:
        if isinstance(value, list):
            return [inline(item, resolver) for item in value]
        if not isinstance(value, dict):
            return value
        target = value.get("$ref") or value.get("$dynamicRef") or value.get("$recursiveRef")
        if not isinstance(target, str):
            return {key: inline(item, resolver) for key, item in value.items()}
        if target in ("#", "#meta"):  # an inner schema, which has its own turn
            return {"type": ["object", "boolean"]}
        found = resolver.lookup(target)
        rest = {key: item for key, item in value.items() if key != "$ref"}
        return inline(found.contents, found.resolver) | rest

    whole = inline(kind.META_SCHEMA, REGISTRY.resolver(kind.ID_OF(kind.META_SCHEMA).rstrip("#")))
    parts = [*whole.get("allOf", ()), whole]
    words = {word: rule for part in parts for word, rule in part["properties"].items()}
    flat = {"properties": words, "dependencies": whole.get("dependencies", {})}
    quick = jsonschema.validators.extend(kind, {"uniqueItems": _unique})
    return quick(flat, registry=referencing.Registry())


def _unique(validator: Any, wanted: bool, items: Any, schema: Any) -> Iterator[Exception]:
    """Check `uniqueItems` in linear time. jsonschema's own check compares every pair."""
    import jsonschema

    if isinstance(items, list) and len(set(map(json.dumps, items))) < len(items):
        yield jsonschema.ValidationError("it lists an entry twice")
