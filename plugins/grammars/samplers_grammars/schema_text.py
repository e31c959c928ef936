"""A schema, however it was given, as JSON text with its keys in their order."""

from __future__ import annotations

import json
from typing import Any

import pydantic


def as_text(schema: Any) -> str:
    if isinstance(schema, type) and issubclass(schema, pydantic.BaseModel):
        schema = schema.model_json_schema()
    if isinstance(schema, str):
        schema = json.loads(schema)
    return json.dumps(schema, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
