"""Reads the PARAMETER lines of an Ollama Modelfile."""

import re
from collections.abc import Iterator

from samplers import SamplerError
from samplers.toolkit import quote
from samplers.toolkit.dialects import Flattened, Source

_OTHERS = "from license template system adapter draft renderer parser message requires"
_SIGN = re.compile(r"^[^\S\n]*(?:FROM[ \t]|(?i:parameter)[^\S\n]+\w+[^\S\n]+\S)", re.MULTILINE)


def read(source: Source) -> Flattened | None:
    if not (_SIGN.search(source.text) or source.file_name.endswith("modelfile")):
        return None
    settings: dict[str, str] = {}
    warnings = []
    for number, name, value in _parameters(source.text):
        if name != "stop":  # the only one that may be repeated, and the only one that is text
            if "#" in value:
                raise SamplerError(
                    f"Line {number} has a comment after its value, which Ollama refuses. "
                    "Move it to a line of its own."
                )
            if settings.get(name, value) != value:
                warnings.append(f"{quote(name)} is given again: only {quote(value)} counts.")
        settings[name] = value
    if not settings:
        warnings.append("This Modelfile has no PARAMETER line, so every sampler is off.")
    return Flattened({**settings, "dialect": "ollama"}, warnings)


def _parameters(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield the line, name and value of each parameter, but not what a prompt says of one."""
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    for number, line in lines:
        if not line or line.startswith("#"):
            continue
        instruction = line.split()[0].lower()
        leading = 2 if instruction in ("parameter", "message") else 1
        words = line.split(maxsplit=leading)
        if instruction not in ("parameter", *_OTHERS.split()):
            raise SamplerError(
                f"Line {number} of this Modelfile starts with {quote(words[0])}, which is no "
                "instruction of Ollama's. Start a comment with #."
            )
        value = _whole_value("".join(words[leading:]), number, lines)
        if instruction == "parameter":
            if len(words) <= leading:
                raise SamplerError(f"Line {number} must be PARAMETER, a name and a value.")
            yield number, words[1].lower(), value


def _whole_value(start: str, number: int, lines: Iterator[tuple[int, str]]) -> str:
    """Return a value without its quotes. In quotes it runs up to a line that ends with them."""
    mark = next((mark for mark in ('"""', '"') if start.startswith(mark)), "")
    parts = [start.removeprefix(mark)]
    while not parts[-1].endswith(mark):
        is_closing = len(parts) == 1 or len(mark) > 1
        if is_closing and re.search(f"{mark}[ \t]+#", parts[-1]):
            raise SamplerError(
                f"The value that starts at line {number} has a comment after its closing quote, so "
                "Ollama would read on into the next lines. Move the comment to a line of its own."
            )
        if (following := next(lines, None)) is None:
            raise SamplerError(f"The quote that opens at line {number} never ends a line.")
        parts.append(following[1])
    return "\n".join(parts).removesuffix(mark)
