"""Says what input seems to be, or what spoils it, when it cannot be read as settings."""

import os
import re
from typing import Any

from samplers.errors import SamplerError

_FORMS = "JSON, YAML, chain text, key=value pairs, a llama.cpp command line or .ini, or a Modelfile"
_PHRASES = "a list of phrases, not a preset. To ban them, put them under the key 'banned_strings'"
_WEIGHTS = "a model's weights"
_BY_SUFFIX = {
    ".gguf": _WEIGHTS,
    ".safetensors": _WEIGHTS,
    ".png": "an image or a character card",
    ".zip": "an archive",
    ".pdf": "a PDF document",
    ".docx": "a Word document",
    ".xlsx": "a spreadsheet",
    ".csv": "a table",
    ".toml": "TOML",
    ".py": "a Python program",
    ".jinja": "a chat template",
    ".sh": "a script with no llama.cpp command",
    ".bat": "a script with no llama.cpp command",
    ".ps1": "a script with no llama.cpp command",
}
_BY_FIRST_LINE = {
    r"[\w-]+\s*::=": "a GBNF grammar, not a preset. Give it to a grammar rule (`samplers list`)",
    r"(?i)<(?:!doctype|html|\?xml)": "a web page or XML, not a preset. Download the raw file",
    r"version https://git-lfs": "a Git LFS pointer, not a preset. Run `git lfs pull`",
    r"\{[%#]": "a chat template, not a preset",
    r"\{\\rtf": "rich text. Save it as plain text",
}
_NO_BREAK = "[\u00a0\u2007\u202f]"
_NO_BREAK_FAULT = "has a no-break space. Replace it with a plain one"
# YAML would take such an indented key for a neighbour of its parent, and give no error.
_NO_BREAK_INDENT = re.compile(rf":[ \t]*\n *{_NO_BREAK}")
_STRING_OR_FAULT = re.compile(
    r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
    r"|(?P<fence>^[ \t]*(?:```|~~~))"
    r"|(?P<remark>(?<!\S)#.*)"
    r"|(?P<comment>(?<![:\w/])/[/*])"
    r"|(?P<comma>,(?=\s*[\]}]))"
    r"|(?P<line_end>(?<=\d),(?=[ \t]*$))"
    rf"|(?P<space>{_NO_BREAK})"
    r"|(?P<quote>[\u201c\u201d])",
    re.MULTILINE,
)
_FAULTS = {
    "fence": "is a Markdown fence. Keep only what stands between the fences",
    "remark": "has a comment. Remove it",
    "comment": "has a comment. Remove it",
    "comma": "has a trailing comma. Remove it",
    "line_end": "has a trailing comma. Remove it",
    "space": _NO_BREAK_FAULT,
    "quote": 'has a curly quote. Replace it with a plain "',
}


def first_line(text: str) -> str:
    """Return the first line that is neither blank nor a # comment, without its indent."""
    lines = (line.strip() for line in text.split("\n"))
    return next((line for line in lines if line and not line.startswith("#")), "")


def refuse_lookalike(text: str) -> None:
    """Refuse text that is plainly something else, before a lenient parser makes keys of it."""
    line = first_line(text)
    for pattern, kind in _BY_FIRST_LINE.items():
        if re.match(pattern, line):
            raise SamplerError(f"This seems to be {kind}.")


def refuse_no_break_indent(text: str) -> None:
    if match := _NO_BREAK_INDENT.search(text):
        raise SamplerError(_at(text, match.end(), _NO_BREAK_FAULT))


def pasting_fault(text: str, until: int | None = None, *, allowed: str = "line_end") -> str | None:
    """Name the first thing, up to `until`, that copying from a page or a program brings along.

    `allowed` lists the groups of the pattern above that are no fault in this kind of text.
    """
    for match in _STRING_OR_FAULT.finditer(text):
        if until is not None and match.start() > until:
            break
        if (kind := match.lastgroup) and kind not in allowed.split():
            return _at(text, match.start(), _FAULTS[kind])
    return None


def tab_indent(text: str) -> str | None:
    match = re.search(r"^ *\t", text, re.MULTILINE)
    return match and _at(text, match.end(), "is indented with a tab. YAML takes only spaces")


def kind_by_name(file_name: str) -> str | None:
    """Name what a file holds, if its suffix is one that presets do not have."""
    kind = _BY_SUFFIX.get(os.path.splitext(file_name)[1])
    return kind and f"This seems to be {kind}. A preset is {_FORMS}."


def kind_of_value(value: Any, text: str) -> str:
    """Name what a document holds that is not a mapping."""
    if isinstance(value, list) and value:
        heads = [item[0] if isinstance(item, list) and item else item for item in value]
        if all(isinstance(head, str) for head in heads):
            return f"This seems to be {_PHRASES}."
        if all(isinstance(item, dict) for item in value):
            return "This seems to be a list of presets or records. Save one preset by itself."
    if isinstance(value, str) and "\n" in text.strip():
        return f"This seems to be prose or {_PHRASES}. A preset is {_FORMS}."
    return ""


def unknown_form() -> str:
    return f"This is in none of the forms of a preset: {_FORMS}."


def _at(text: str, position: int, fault: str) -> str:
    line = text.count("\n", 0, position) + 1
    return f"Line {line} {fault}."
