"""Reads an operator's config: an object, JSON text, or a file of JSON or YAML."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from samplers.errors import SamplerError, quote, suggestion
from samplers.settings.files import read_text
from samplers.settings.json_text import read_json
from samplers.toolkit.serving.intake import Intake

VARIABLE = "SAMPLERS_CONFIG"

_KEYS = "presets", "default", "require", "allow", "forbid", "max_cost", "max_body_bytes"
_BODY_BYTES = 64 * 2**20
_PATH = re.compile(r"[^(){}|]*[./\\][^(){}|]*")  # no chain text or order of samplers looks so


class Config(NamedTuple):
    """A config whose keys are known. `intake` checks their values."""

    options: Mapping[str, Any]
    max_body_bytes: int

    @classmethod
    def of(cls, given: Any, source: str, folder: str = "") -> Config:
        """Check an object. `source` names it in errors, and its files lie in `folder`."""
        if not isinstance(given, Mapping):
            raise SamplerError(
                f"{source} must be an object with any of {', '.join(_KEYS)}; got {quote(given)}."
            )
        for key in given:
            if key not in _KEYS:
                raise SamplerError(
                    f"{source} has the unknown key {quote(key)}.{suggestion(key, _KEYS)} "
                    f"The keys are {', '.join(_KEYS)}."
                )
        options = dict(given)
        most = options.pop("max_body_bytes", _BODY_BYTES)
        if type(most) is not int or most < 1:
            raise SamplerError(f"max_body_bytes must be a positive integer; got {quote(most)}.")
        if isinstance(presets := options.get("presets"), Mapping):
            options["presets"] = {name: _located(one, folder) for name, one in presets.items()}
        names = presets if isinstance(presets, Mapping) else ()
        for key in options.keys() & {"default", "require"}:
            if not (isinstance(options[key], str) and options[key] in names):
                options[key] = _located(options[key], folder)
        return cls(options, most)

    @classmethod
    def from_file(cls, path: str) -> Config:
        """Read a file of JSON or YAML. Preset files are found relative to it."""
        from samplers.settings.yaml_text import read_yaml  # PyYAML is slow to import

        try:
            text = read_text(path, "config")
            given = read_json(text) if text.lstrip().startswith("{") else read_yaml(text)
        except SamplerError as error:
            raise SamplerError(f"{path}: {error}") from None
        return cls.of({} if given is None else given, path, os.path.dirname(path))

    @classmethod
    def from_environment(cls) -> Config:
        """Read `SAMPLERS_CONFIG`, which holds JSON or the path of a file. It may be unset."""
        text = os.environ.get(VARIABLE) or "{}"
        try:
            given = read_json(text) if text.lstrip().startswith(("{", "[")) else cls.from_file(text)
        except SamplerError as error:
            raise SamplerError(f"{VARIABLE} must be a JSON object or a file: {error}") from None
        return given if isinstance(given, Config) else cls.of(given, VARIABLE)

    def intake(self, truncation: str = "top_k top_p min_p") -> Intake:
        """Return the intake for an engine with this order of truncations."""
        return Intake(truncation, **self.options)


def _located(value: Any, folder: str) -> Any:
    """Return a preset with any file in it as `{"file": path}`, relative to the folder."""
    if isinstance(value, str) and _PATH.fullmatch(value):
        value = {"file": value}
    if isinstance(value, Mapping) and isinstance(value.get("file"), str):
        return {**value, "file": os.path.join(folder, os.path.expanduser(value["file"]))}
    return value
