"""Turns llama.cpp's GBNF into Lark, through llguidance's converter."""

from __future__ import annotations

import re

from samplers import SamplerError
from samplers.toolkit import extras
from samplers_grammars import lark_text, limits

_FIRST_RULE = re.compile(r"(?:\s|#[^\n]*\n)*[\w-]+[ \t]*::=")
_PIECE = re.compile(r'#[^\n]*|"(?:\\.|[^"\\])*"?|\[(?:\\.|[^\]\\])*\]?|\.', re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u([\da-fA-F]{4})|U(00(?:0[\da-fA-F]|10)[\da-fA-F]{4})|.)", re.DOTALL)
_SHORT_ESCAPE = re.compile(r"\\(?:x([\da-fA-F]{2})|.)", re.DOTALL)
_ROOT = "ROOT__"


def as_lark(text: str) -> str:
    """Return the Lark for a text in GBNF, and any other text as it is."""
    if not _FIRST_RULE.match(text):
        return text
    limits.check("a grammar", len(text.encode()), limits.BYTES, "bytes")
    limits.check("a grammar", text.count("::="), limits.BRANCHES, "rules and terminals")
    converter = extras.load("llguidance.gbnf_to_lark", "grammars", ["llguidance"])
    try:
        lark: str = converter.gbnf_to_lark(_PIECE.sub(_convertible, text))
    except RecursionError:
        raise SamplerError(
            f"a grammar may have at most {limits.DEPTH} levels of brackets."
        ) from None
    except Exception as error:  # it raises the base class for an unknown rule
        raise SamplerError(f"the GBNF is invalid: {error!s:.200}.") from None
    # The strings of llguidance 0.7 have no `\x`.
    lark = _SHORT_ESCAPE.sub(lambda one: f"\\u00{one[1]}" if one[1] else one[0], lark)
    if [name for name, _ in lark_text.definitions(lark) if not name.isupper()] != ["start"]:
        return lark
    if re.search(r"\broot\b", _PIECE.sub("", text).replace("root", "", 1)):
        return lark
    # Lark's terminals are greedy, so `word "s"` could never end. One terminal for all is exact.
    return re.sub(r"^start:", f"start: {_ROOT}\n{_ROOT}:", lark, count=1, flags=re.MULTILINE)


def _convertible(piece: re.Match[str]) -> str:
    """Respell what the converter gets wrong: its dot skips line breaks, and `\\u` loses zeros."""
    if piece[0] == ".":
        return r'([^\n] | "\n")'
    return "" if piece[0].startswith("#") else _ESCAPE.sub(_character, piece[0])


def _character(escape: re.Match[str]) -> str:
    if not (digits := escape[1] or escape[2]) or 0xD800 <= (code := int(digits, 16)) < 0xE000:
        return escape[0]
    return f"\\x{code:02x}" if code < 0x80 else chr(code)
