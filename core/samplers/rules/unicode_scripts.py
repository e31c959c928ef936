"""Reads the names of Unicode scripts, and ranges of code points."""

import difflib
import functools
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from samplers.errors import SamplerError, quote
from samplers.vocabulary.character_filter import CODE_POINTS

_RANGE = re.compile(r"U\+([0-9A-F]{1,6})(?:-U\+([0-9A-F]{1,6}))?", re.IGNORECASE)
# People name the language, where Unicode names its scripts.
_LANGUAGES = {
    "chinese": '"Han"',
    "japanese": '"Han", "Hiragana" and "Katakana"',
    "korean": '"Hangul"',
    "russian": '"Cyrillic"',
    "english": '"Latin"',
    "hindi": '"Devanagari"',
}


def ranges_of(entry: str) -> list[tuple[int, int]]:
    """Return the first code point and the end of each range that an entry stands for."""
    if match := _RANGE.fullmatch(entry):
        first, last = int(match[1], 16), int(match[2] or match[1], 16)
        if not first <= last < CODE_POINTS:
            raise SamplerError(f"the range {quote(entry)} must rise, and end by U+10FFFF.")
        return [(first, last + 1)]
    if entry not in _scripts():
        names = {name.lower(): f'"{name}"' for name in _scripts()} | _LANGUAGES
        nearest = difflib.get_close_matches(entry[:64].lower(), names, n=1)
        hint = f" Did you mean {names[nearest[0]]}?" if nearest else ""
        raise SamplerError(
            f"unknown script {quote(entry)}.{hint} Use a Unicode Script name, such as "
            '"Han", or a range, such as "U+3000-U+303F".'
        )
    return _scripts()[entry]


def characters_of(entries: Iterable[str]) -> NDArray[np.bool_]:
    """Return, for each code point, whether one of the entries covers it."""
    covered, reached = np.zeros(CODE_POINTS, bool), 0
    for first, end in sorted(one for entry in {*entries} for one in ranges_of(entry)):
        covered[max(first, reached) : end], reached = True, max(end, reached)
    return covered


@functools.cache
def _scripts() -> dict[str, list[tuple[int, int]]]:
    from fontTools.unicodedata import Scripts

    ranges: dict[str, list[tuple[int, int]]] = {}
    ends = [*Scripts.RANGES[1:], CODE_POINTS]
    for first, end, code in zip(Scripts.RANGES, ends, Scripts.VALUES, strict=True):
        ranges.setdefault(Scripts.NAMES[code], []).append((first, end))
    return ranges
