"""Brings settings that a request body or a saved story nests up to its top level."""

from collections.abc import Mapping
from typing import Any

from samplers.errors import SamplerError, quote
from samplers.settings.lookup import Given, Settings
from samplers.settings.table import NAMES, SYNONYMS
from samplers.settings.values import json_or_none

CONTAINERS = (
    "options params parameters extra_body savedsettings sampling_params generation_config "
    "vllm_xargs custom_params custom_sampler_fields"
)
_DEEPEST = 4


def unnested(mapping: Mapping[str, Any], warnings: list[str], depth: int = 0) -> dict[str, Any]:
    """Return the keys of all levels as one mapping. An inner key wins, with a warning.

    A container stays behind as an empty mapping, since its name tells which tool it is for.
    """
    containers = [entry for entry in Settings(mapping) if entry.name in CONTAINERS.split()]
    flat = dict(mapping)
    for container in containers:
        if depth == _DEEPEST:
            raise SamplerError(f"Settings are nested more than {_DEEPEST} deep. Flatten them.")
        inner = list(Settings(unnested(_contents(container), warnings, depth + 1)))
        flat[container.key] = {}
        by_name = {name: one for one in inner for name in SYNONYMS.get(one.name, [one.name])}
        for outer in Settings(flat):
            if (winner := by_name.get(outer.name)) is None or outer.name in CONTAINERS.split():
                continue
            del flat[outer.key]
            if outer.name in NAMES and quote(outer.value) != quote(winner.value):
                warnings.append(
                    f"Left out {quote(outer.key)} ({quote(outer.value)}): {quote(container.key)} "
                    f"sets it to {quote(winner.value)}."
                )
        flat.update(inner)
    return flat


def _contents(container: Given) -> Mapping[str, Any]:
    key, value = container
    if isinstance(value, str) and len(value) < 2**16:
        value = json_or_none(value) if value.strip() else {}
    if isinstance(value, list) and not value:  # PHP and Lua write an empty mapping this way
        return {}
    if not isinstance(value, Mapping):
        raise SamplerError(
            f"Setting {quote(key)} must be a mapping of settings; got {quote(container.value)}."
        )
    return value
