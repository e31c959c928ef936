"""Converts a schema in any accepted form to compact JSON text, keeping the order of its keys."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from samplers import SamplerError
from samplers.toolkit import quote, unique_mapping
from samplers_grammars import limits

_TOO_DEEP = f"a schema may have at most {limits.DEPTH} levels of JSON."
# Text with indentation may be much longer than its compact form, which is what is limited.
_LONGEST_TEXT = 10 * limits.BYTES


def as_text(schema: Any) -> str:
    if isinstance(schema, type) and issubclass(schema, pydantic.BaseModel):
        schema = _from_model(schema)
    elif isinstance(schema, str):
        schema = _from_text(schema)
    if not isinstance(schema, Mapping | bool):
        raise SamplerError(
            "schema must be a JSON Schema: a mapping, True or False, the JSON text of one, or a "
            f"pydantic model; got {quote(schema)}."
        )
    _check_shape(schema)
    try:
        text = json.dumps(
            schema, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_dict
        )
        size = len(text.encode())
    except ValueError as error:
        raise SamplerError(f"the schema cannot be written as JSON: {error!s:.120}") from None
    limits.check("a schema", size, limits.BYTES, "bytes of compact JSON")
    return text


def _from_text(text: str) -> Any:
    limits.check("a schema's text", len(text), _LONGEST_TEXT, "characters")
    try:
        return json.loads(text, object_pairs_hook=unique_mapping)
    except RecursionError:
        raise SamplerError(_TOO_DEEP) from None
    except ValueError as error:
        raise SamplerError(f"the schema {quote(text)} is not JSON: {error!s:.120}.") from None


def _check_shape(schema: Any) -> None:
    """Refuse a schema that is too deep or too large, such as a mapping that contains itself."""
    level, count = [schema], 0
    for _ in range(limits.DEPTH + 1):
        outer, level = [item for item in level if isinstance(item, Mapping | list | tuple)], []
        if not outer:
            return
        for item in outer:
            if isinstance(item, Mapping) and not all(isinstance(key, str) for key in item):
                raise SamplerError(f"a schema's keys must be strings; got {quote(list(item))}.")
            level.extend(item.values() if isinstance(item, Mapping) else item)
            count += len(item)
            if count > limits.BYTES:
                raise SamplerError(f"a schema may have at most {limits.BYTES:,} bytes.")
    raise SamplerError(_TOO_DEEP)


def _as_dict(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"it holds {quote(value)}.")
    return dict(value)


def _from_model(model: type[pydantic.BaseModel]) -> Any:
    try:
        return model.model_json_schema(schema_generator=_Closed)
    except pydantic.PydanticUserError as error:
        raise SamplerError(f"{model.__name__} has no JSON Schema: {error.message:.200}") from None


class _Closed(GenerateJsonSchema):
    """Generates a pydantic model's schema, with undeclared keys forbidden by default.

    pydantic writes `additionalProperties` unless extra keys are ignored, which is its default.
    """

    def field_is_required(self, field: Any, total: bool) -> bool:
        """Return whether a field is required, which a union's tag always is.

        A tag often has a default, but without the tag the branches could overlap.
        """
        inner = field["schema"].get("schema", {})
        is_tag = inner.get("type") == "literal" and len(inner["expected"]) == 1
        return is_tag or super().field_is_required(field, total)

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return _close(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return _close(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return _close(super().typed_dict_schema(schema))


def _close(schema: dict[str, Any]) -> dict[str, Any]:
    if "properties" in schema:  # a root model may be a list or a dict
        schema.setdefault("additionalProperties", False)
    return schema
