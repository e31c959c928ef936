"""Reading a preset file: JSON, YAML, chain text or a plugin's form, in any Unicode encoding."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from samplers.chain.parser import parse_text
from samplers.errors import SamplerError, quote
from samplers.settings import diagnosis
from samplers.settings.dialects import Dialect
from samplers.settings.forms import Source, read_document, read_form
from samplers.settings.json_text import read_json
from samplers.settings.reader import Reading

_MOST_BYTES = 2**20
_CHAIN_TEXT = re.compile(r"\s*\w+\s*\((?!\)\s*\{)")  # `name() {` starts a shell's function
_NEVER_CHAIN_TEXT = (".ini", ".sh", ".bat", ".cmd", ".ps1", "modelfile")
_DOCUMENT = re.compile(r"""\{|---|%YAML|["']?[\w.<-]+["']? *:(?:\s|$)""")
_TYPED = re.compile(r"(?:^|\s)--\w[\w-]*[\s=]|^\w[\w -]*(?:=|: )[^/\\]*\d$")


def read_file(path: str | os.PathLike[str], dialect: Dialect | None) -> Reading:
    if not isinstance(path, str | os.PathLike):
        raise SamplerError(f"Expected the path of a preset file; got {quote(path)}.")
    name, choice = split_choice(os.fsdecode(path))
    label = name if os.path.exists(name) else quote(name)  # any text may be passed for a path
    return _read_labelled(label, lambda: Source(_preset_text(name), name.lower(), choice), dialect)


def read_bytes(data: bytes, label: str, dialect: Dialect | None) -> Reading:
    """Read a preset that has no file. `label` says in messages where it came from."""
    return _read_labelled(label, lambda: Source(_decoded(data, "preset")), dialect)


def _read_labelled(label: str, source: Callable[[], Source], dialect: Dialect | None) -> Reading:
    try:
        reading = _read(source(), dialect)
    except SamplerError as error:
        raise SamplerError(f"{label}: {error}") from None
    return reading._replace(warnings=[f"{label}: {warning}" for warning in reading.warnings])


def split_choice(path: str) -> tuple[str, str | None]:
    """Split `models.ini#name` into the file and the choice, unless a file has the whole name."""
    name, mark, choice = path.rpartition("#")
    is_choice = mark and not os.path.exists(path) and os.path.exists(name)
    return (name, choice) if is_choice else (path, None)


def looks_typed(path: str) -> bool:
    """Return whether what was given as a path is no file, but flags or pairs."""
    return not os.path.exists(split_choice(path)[0]) and _TYPED.search(path[:4096]) is not None


def read_other_text(text: str, dialect: Dialect | None) -> Reading:
    """Read text that was passed directly, and starts neither as a chain nor as JSON does."""
    text = _normalised(text)
    diagnosis.refuse_lookalike(text)
    with _naming_faults(text, allowed="line_end remark comment comma"):
        reading = read_form(Source(text), dialect)
    return reading or _read_chain(text)


def read_text(path: str, kind: str) -> str:
    """Return the text of a small file. `kind` says in a refusal what it should have held."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise SamplerError(f"{getattr(error, 'strerror', error)}.") from None
    return _decoded(data, kind)


def _decoded(data: bytes, kind: str) -> str:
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
    """Return the text with `\\n` line endings and no leading byte-order marks.

    Line endings also occur inside quotes, and some tools add a mark at each save.
    """
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _preset_text(path: str) -> str:
    if looks_typed(path):
        raise SamplerError("This seems to be settings, not a path. Give it to `parse` or --chain.")
    try:
        return read_text(path, "preset")
    except SamplerError:
        if os.path.isfile(path) and (kind := diagnosis.kind_by_name(path.lower())):
            raise SamplerError(kind) from None
        raise


def _read(source: Source, dialect: Dialect | None) -> Reading:
    text, name, choice = source
    is_json, is_yaml = name.endswith(".json"), name.endswith((".yaml", ".yml"))
    if not text.strip() and (is_json or is_yaml):
        raise SamplerError("The file is empty. For a preset with everything off, write {}.")
    if not text.strip() and name.endswith(_NEVER_CHAIN_TEXT):
        raise SamplerError("The file is empty. Save it again from its tool.")
    diagnosis.refuse_lookalike(text)
    start = diagnosis.first_line(text)
    is_chain = _CHAIN_TEXT.match(text) or _CHAIN_TEXT.match(start) or not text.strip()
    # The values of JSON and YAML may quote a command, so no other form gets to see them.
    if not is_chain and not _DOCUMENT.match(start):
        with _naming_faults(text, allowed="line_end remark comment comma"):
            if reading := read_form(source, dialect):
                return reading
    if choice is not None:
        raise SamplerError(f"It has no parts to choose from. Remove {quote(f'#{choice}')}.")
    if is_chain:
        return _read_chain(text)
    if is_json or (text.lstrip().startswith(("{", "//", "/*")) and not is_yaml):
        return read_document(_mapping(read_json(text), text, name), dialect, name)
    with _naming_faults(text, allowed="remark comma"):
        return read_document(_mapping(_read_yaml(text, name), text, name), dialect, name)


def _read_chain(text: str) -> Reading:
    with _naming_faults(text, allowed="line_end comma"):
        return Reading(parse_text(text))


def _read_yaml(text: str, name: str) -> Any:
    from samplers.settings.yaml_text import read_yaml  # PyYAML is slow to import

    diagnosis.refuse_no_break_indent(text)
    try:
        return read_yaml(text)
    except SamplerError as error:
        fault = diagnosis.pasting_fault(text, allowed="remark comma line_end quote")
        if str(error).startswith("Malformed") and (fault := fault or diagnosis.tab_indent(text)):
            raise SamplerError(diagnosis.kind_by_name(name) or fault) from None
        if name.endswith((".yaml", ".yml")) or _DOCUMENT.match(diagnosis.first_line(text)):
            raise
        raise SamplerError(diagnosis.kind_by_name(name) or diagnosis.unknown_form()) from None


def _mapping(value: Any, text: str, name: str) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        if "$schema" in value or (value.get("type") == "object" and "properties" in value):
            raise SamplerError("This seems to be a JSON Schema, not a preset. Give it to --schema.")
        return value
    raise SamplerError(
        diagnosis.kind_by_name(name)
        or diagnosis.kind_of_value(value, text)
        or f"Expected a mapping of settings, or chain text such as min_p(0.05); got {quote(value)}."
    )


@contextlib.contextmanager
def _naming_faults(text: str, allowed: str) -> Iterator[None]:
    """Add to a refusal what pasting has left in the text, since that is the likely cause."""
    try:
        yield
    except SamplerError as error:
        fault = diagnosis.pasting_fault(text, allowed=allowed)
        if fault is None or fault in str(error) or str(error).startswith("This seems"):
            raise
        raise SamplerError(f"{error} {fault}") from None
