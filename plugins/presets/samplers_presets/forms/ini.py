"""Reads llama.cpp's .ini presets: flags without dashes, by model, over a shared `[*]` section.

`configparser` would misread them: in llama.cpp an indent continues nothing, keys may precede the
first section or come twice, and a comment starts at any ; or #.
"""

import re

from samplers import SamplerError
from samplers.toolkit import quote
from samplers.toolkit.dialects import Flattened, Source
from samplers_presets.forms import flags

_SHARED, _UNNAMED = "*", "default"
_HEADER = re.compile(r"\[([^\]]+)\]\s*(?:[;#].*)?")
_ENTRY = re.compile(r"(-{0,2}[A-Za-z_][\w.-]*)\s*=([^;#]*)(.*)")
_Entries = list[re.Match[str]]


def read(source: Source) -> Flattened | None:
    stripped = enumerate(map(str.strip, source.text.split("\n")), 1)
    lines = {number: line for number, line in stripped if line and line[0] not in ";#"}
    if not _is_ini(list(lines.values()), source.file_name):
        return None
    sections = _sections(lines)
    shared = sections.pop(_SHARED, [])
    if source.choice == _SHARED or (source.choice is None and not sections):
        own = []
    else:
        own = source.choose(sections or {_SHARED: []}, "models")

    # A model's value replaces the shared one, even that of a flag that could be repeated.
    overridden = {flags.key_of(_flag(entry)) for entry in own}
    entries = [entry for entry in shared if flags.key_of(_flag(entry)) not in overridden] + own
    # Unlike on a command line, a second bias or breaker replaces the first.
    last = {_flag(entry): _value(entry) for entry in entries}
    flat = flags.flatten(list(last.items()))
    replaced = [
        f"{quote(entry[1])} is given again: only {quote(last[_flag(entry)])} counts."
        for entry in entries
        if flags.is_sampling(_flag(entry)) and _value(entry) != last[_flag(entry)]
    ]
    cut = [
        f"llama.cpp reads {quote(entry[3])} after {quote(entry[1])} as a comment, so it is left "
        "out. To give an order, use sampler-seq."
        for entry in entries
        if _flag(entry) == "samplers" and re.match(r";\w", entry[3])
    ]
    return flat._replace(warnings=[*replaced, *cut, *flat.warnings])


def _is_ini(lines: list[str], file_name: str) -> bool:
    if not any(map(_ENTRY.match, lines)) or file_name.endswith(".toml"):
        return False
    is_plausible = _HEADER.fullmatch(lines[0]) or _ENTRY.match(lines[0])
    has_header = any(_HEADER.fullmatch(line) and line[1] != " " for line in lines)
    return file_name.endswith(".ini") or bool(is_plausible and has_header)


def _sections(lines: dict[int, str]) -> dict[str, _Entries]:
    sections: dict[str, _Entries] = {}
    name = _UNNAMED
    for number, line in lines.items():
        if header := _HEADER.fullmatch(line):
            if (name := header[1].strip()) in sections:
                raise SamplerError(f"Line {number} repeats the section {quote(name)}. Join them.")
            sections[name] = []
        elif not (entry := _ENTRY.match(line)):
            raise SamplerError(
                f"Line {number} of this llama.cpp .ini is neither [model] nor flag = value: "
                f"{quote(line)}. Start a comment with ; or #."
            )
        elif entry[1].lower() != "version":
            sections.setdefault(name, []).append(entry)
    return sections


def _flag(entry: re.Match[str]) -> str:
    """Return an entry's flag. It may be written as the flag's environment variable."""
    return flags.name_of(entry[1].removeprefix("LLAMA_ARG_"))


def _value(entry: re.Match[str]) -> str:
    value = entry[2].strip()
    # llama.cpp keeps quotes. Only a breaker can mean them, so elsewhere they are taken off.
    return value if _flag(entry) == "dry-sequence-breaker" else value.strip("\"'")
