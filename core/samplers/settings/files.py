"""Reading a preset file: JSON, YAML or chain text, in any Unicode encoding."""

import json
import os
import re
from collections.abc import Mapping

from samplers.chain.parser import parse_text
from samplers.errors import SamplerError, quote
from samplers.settings.dialects import Dialect
from samplers.settings.json_text import read_json
from samplers.settings.reader import Reading, read_settings

_MOST_BYTES = 2**20
_CHAIN_TEXT = re.compile(r"\s*\w+\s*\(")


def read_file(path: str | os.PathLike[str], dialect: Dialect | None) -> Reading:
    if not isinstance(path, str | os.PathLike):
        raise SamplerError(f"Expected the path of a preset file; got {quote(path)}.")
    name = os.fsdecode(path)
    try:
        reading = _read(read_text(name, "preset"), name.lower(), dialect)
    except SamplerError as error:
        shown = name if os.path.exists(name) else quote(name)  # any text may be passed for a path
        raise SamplerError(f"{shown}: {error}") from None
    return reading._replace(warnings=[f"{name}: {warning}" for warning in reading.warnings])


def read_text(path: str, kind: str) -> str:
    """Return the text of a small file. `kind` says in a refusal what it should have held."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise SamplerError(f"{getattr(error, 'strerror', error)}.") from None
    if len(data) > _MOST_BYTES:
        raise SamplerError(f"A {kind} file may have at most 1 MiB.")
    encoding = json.detect_encoding(data)
    try:
        return _normalised(data.decode(encoding))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, errors="replace")
        line = _normalised(before).count("\n") + 1
        raise SamplerError(f"Not Unicode text at line {line}. Save the file as UTF-8.") from None


def _normalised(text: str) -> str:
    """Line endings also occur inside quotes, and each save by some tools adds a byte-order mark."""
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _read(text: str, name: str, dialect: Dialect | None) -> Reading:
    is_json, is_yaml = name.endswith(".json"), name.endswith((".yaml", ".yml"))
    if not text.strip() and (is_json or is_yaml):
        raise SamplerError("The file is empty. For a preset with everything off, write {}.")
    if _CHAIN_TEXT.match(text) or not text.strip():
        return Reading(parse_text(text))
    if is_json or (text.lstrip().startswith("{") and not is_yaml):
        settings = read_json(text)
    else:
        from samplers.settings.yaml_text import read_yaml  # PyYAML is slow to import

        settings = read_yaml(text)
        if isinstance(settings, str) and _CHAIN_TEXT.match(settings):
            return Reading(parse_text(text))  # its error points at what precedes the chain
    if not isinstance(settings, Mapping):
        raise SamplerError(
            f"Expected a mapping of settings, or chain text such as min_p(0.05); "
            f"got {quote(settings)}."
        )
    return read_settings(settings, dialect, name)
