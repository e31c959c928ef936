"""Reads TabbyAPI's sampler overrides, in which each setting is `{override: value, force: bool}`."""

from collections.abc import Mapping
from typing import Any

from samplers import SamplerError
from samplers.toolkit import quote
from samplers.toolkit.dialects import Flattened

# `force` and `additive` only say how a request's own value would combine with this one.
_FIELDS = {"override", "force", "additive"}


def read(document: Mapping[Any, Any]) -> Flattened | None:
    if not any(_is_override(key, block) for key, block in document.items()):
        return None
    settings: dict[Any, Any] = {"dialect": "tabbyapi"}
    for key, block in document.items():
        if key == "dialect":
            settings[key] = block
        elif block is not None:
            if not isinstance(block, Mapping) or not _fields(block).keys() <= _FIELDS:
                raise SamplerError(
                    f"In TabbyAPI's overrides, {quote(key)} must hold 'override' and may hold "
                    f"'force' and 'additive', each indented under it; got {quote(block)}."
                )
            settings[key] = _fields(block).get("override")
    return Flattened(settings)


def _is_override(key: object, block: object) -> bool:
    if not isinstance(block, Mapping) or len(block) > len(_FIELDS):
        return False
    fields = _fields(block)
    # A flat `logit_bias` may put a number on the word "override".
    is_bias = key == "logit_bias" and not isinstance(fields.get("override"), Mapping | None)
    return "override" in fields and not is_bias


def _fields(block: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key.strip().lower() if isinstance(key, str) else key: block[key] for key in block}
