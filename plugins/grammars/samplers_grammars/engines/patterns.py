"""Respells a regular expression in the few forms that outlines, LMFE and Python read alike."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from samplers import SamplerError

_parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

Spans = tuple[tuple[int, int], ...]  # of code points, with both ends included


class Chars(NamedTuple):
    spans: Spans


class Repeat(NamedTuple):
    inner: Either
    least: int
    most: int | None


class Either(NamedTuple):
    options: list[list[Chars | Repeat | Either]]


_BEYOND_ASCII = ((0x80, sys.maxunicode),)
_DIGIT, _WORD = ((48, 57),), ((48, 57), (65, 90), (95, 95), (97, 122))
_RARE_SPACES = "\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"
# Dialects disagree on \d, \w and \s. By class: what all of them put in it, and what only some do.
_CLASSES: dict[str, tuple[Spans, Spans]] = {
    "DIGIT": (_DIGIT, _BEYOND_ASCII),
    "WORD": (_WORD, _BEYOND_ASCII),
    "SPACE": (((9, 13), (32, 32)), ((0x2000, 0x200A), *((ord(c), ord(c)) for c in _RARE_SPACES))),
}
_NAMES = {
    "AT": "\\b, or an anchor inside the pattern",
    "ASSERT": "look-around",
    "ASSERT_NOT": "look-around",
    "FAILURE": "look-around",
    "GROUPREF": "a back-reference",
    "SUBPATTERN": "a flag",
}


def read(pattern: str, without: Spans = ()) -> Either:
    """Parse a pattern that must match in full, leaving out the characters in `without`."""
    try:
        parsed = _parser.parse(pattern)
        if parsed.state.flags != re.UNICODE:
            raise SamplerError("a flag")
        return _either([parsed], without, is_first=True, is_last=True)
    except (re.error, OverflowError, RecursionError) as error:
        raise SamplerError(f"a pattern that Python cannot read ({error})") from None


def spell(node: Chars | Repeat | Either, space: str = " ") -> str:
    """Return a parsed pattern as text, with `space` in place of each space."""
    if isinstance(node, Either):
        options = ("".join(spell(part, space) for part in option) for option in node.options)
        return f"(?:{'|'.join(options)})"
    if isinstance(node, Repeat):
        return (
            f"{spell(node.inner, space)}{{{node.least},{'' if node.most is None else node.most}}}"
        )
    spans = node.spans
    if any(low <= ord(" ") <= high for low, high in spans):
        spans = (*spans, (ord(space), ord(space)))
    others = _all_but(spans)
    if not others:
        return "(?:[^a]|a)"
    # LMFE lists every character of a class, so name the smaller side.
    sign, spans = ("^", others) if size(others) < size(spans) else ("", spans)
    return f"[{sign}{''.join(f'{_escaped(low)}-{_escaped(high)}' for low, high in spans)}]"


def size(spans: Spans) -> int:
    return sum(high - low + 1 for low, high in spans)


def _escaped(code: int) -> str:
    return f"\\x{code:02x}" if code < 0x100 else chr(code)


def _all_but(spans: Iterable[tuple[int, int]]) -> Spans:
    gaps, start, beyond = [], 0, sys.maxunicode + 1
    for low, high in sorted([*spans, (0xD800, 0xDFFF), (beyond, beyond)]):
        if start < low:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return tuple(gaps)


def _either(options: Any, without: Spans, is_first: bool = False, is_last: bool = False) -> Either:
    """Convert alternatives, dropping anchors at either end and refusing them elsewhere."""
    result = Either([])
    for option in options:
        items = [(str(kind), value) for kind, value in option]
        while is_first and items and str(items[0][1]).startswith("AT_BEGINNING"):
            del items[0]
        while is_last and items and str(items[-1][1]).startswith("AT_END"):
            del items[-1]
        ends = [
            (is_first and at == 0, is_last and at == len(items) - 1) for at in range(len(items))
        ]
        result.options.append([_node(*i, without, e) for i, e in zip(items, ends, strict=True)])
    return result


def _node(
    kind: str, value: Any, without: Spans, ends: tuple[bool, bool]
) -> Chars | Repeat | Either:
    if kind == "BRANCH":
        return _either(value[1], without, *ends)
    if kind == "SUBPATTERN" and value[1:3] == (0, 0):
        return _either([value[3]], without, *ends)
    if kind in ("MAX_REPEAT", "MIN_REPEAT"):
        most = None if value[1] == _parser.MAXREPEAT else value[1]
        return Repeat(_either([value[2]], without), value[0], most)
    if spans := _all_but([*_excluded(kind, value), *without]):
        return Chars(spans)
    raise SamplerError("a character that cannot be written there, or only with an escape")


def _excluded(kind: str, value: Any) -> Spans:
    if kind == "ANY":
        return ((10, 10),)
    if kind in ("LITERAL", "NOT_LITERAL"):
        return _all_but([(value, value)]) if kind == "LITERAL" else ((value, value),)
    if kind != "IN":
        raise SamplerError(_NAMES.get(kind, kind.lower().replace("_", " ")))
    is_negated = str(value[0][0]) == "NEGATE"
    listed: list[tuple[int, int]] = []
    for form, item in value[is_negated:]:
        if str(form) != "CATEGORY":
            listed.append(item if str(form) == "RANGE" else (item, item))
            continue
        is_opposite = "_NOT_" in str(item)
        sure, disputed = _CLASSES[str(item).rpartition("_")[2]]
        spans = sure + disputed if is_opposite != is_negated else sure
        listed += _all_but(spans) if is_opposite else spans
    return tuple(listed) if is_negated else _all_but(listed)
