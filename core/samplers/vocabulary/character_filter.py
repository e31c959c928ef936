"""Builds the table of the tokens that would write a forbidden character, whole or in part.

Each key is the first bytes of a character, and its spans are of tokens that start with more of it.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samplers.filter_tables import FilterTable
from samplers.vocabulary.token_search import TokenSearch

CODE_POINTS = 0x110000
_SURROGATES = slice(0xD800, 0xE000)
_CONTINUATIONS = bytes(range(0x80, 0xC0))
# By the number of bytes in a character: its lowest code point, and its lowest first byte.
_LOWEST = {2: 0x80, 3: 0x800, 4: 0x10000}
_FIRST_BYTE = {2: 0xC0, 3: 0xE0, 4: 0xF0}

# By a character's bytes and how many of them are lacking: for each value of the bits so far,
# whether only forbidden characters start with them.
_Verdicts = dict[tuple[int, int], NDArray[np.bool_]]


def character_filter(search: TokenSearch, forbidden: NDArray[np.bool_]) -> FilterTable:
    """Return the table for a flag on each code point. The search must not fold case."""
    forbidden = forbidden.copy()
    forbidden[_SURROGATES] = False
    verdicts = _verdicts(forbidden)
    codes, starts = search.characters
    always = np.logical_or.reduceat(forbidden[codes], starts)
    last_codes = codes[np.append(starts[1:], len(codes)) - 1]
    for token in np.flatnonzero(last_codes >> 8 == 0xDC).tolist():  # it ends with a stray byte
        always[token] |= _ends_badly(search.texts[token], verdicts)
    found = [_spans(search, *shape, verdicts) for shape in verdicts if shape[1]]
    symbols, firsts, ends = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(symbols, kind="stable")
    keys, span_starts = np.unique(symbols[order], return_index=True)
    lists = np.arange(len(keys) + 1), keys, [*span_starts, len(order)], firsts[order], ends[order]
    return FilterTable(always, lists, search.spellings)


def _verdicts(forbidden: NDArray[np.bool_]) -> _Verdicts:
    verdicts = {}
    for size, lowest in _LOWEST.items():
        bad: Any = forbidden[: 2 ** (5 * size + 1)].copy()
        good: Any = ~bad
        bad[:lowest] = good[:lowest] = good[_SURROGATES] = False  # UTF-8 has no such spellings
        verdicts[size, 0] = bad
        for lacking in range(1, size):
            bad, good = (np.pad(x, (0, -len(x) % 64)).reshape(-1, 64).any(1) for x in (bad, good))
            verdicts[size, lacking] = bad & ~good
    return verdicts


def _ends_badly(text: bytes, verdicts: _Verdicts) -> bool:
    """Return whether a text ends with bytes that only forbidden characters can finish."""
    head = text.rstrip(_CONTINUATIONS)
    if not head or head[-1] < _FIRST_BYTE[2]:
        return False
    size = 1 + sum(head[-1] >= byte for byte in _FIRST_BYTE.values())
    lacking, bits = size - 1 - len(text) + len(head), head[-1] - _FIRST_BYTE[size]
    if lacking <= 0:
        return False
    bits = _with_bits_of(text[len(head) :], bits)
    return bits < len(verdicts[size, lacking]) and bool(verdicts[size, lacking][bits])


def _spans(search: TokenSearch, size: int, lacking: int, verdicts: _Verdicts) -> tuple[Any, ...]:
    """Return the key, first and end of each span, for the unfinished characters of one shape."""
    begun = np.arange(len(verdicts[size, lacking]))
    edges, runs = _leading_runs(search, lacking)
    is_dropped = np.zeros((len(begun), len(runs) + 2), bool)
    for length in range(1, lacking + 1):
        columns = [at for at, run in enumerate(runs, 1) if len(run) == length]
        known = verdicts[size, lacking - length]
        known = np.pad(known, (0, len(begun) * 64**length - len(known))).reshape(len(begun), -1)
        is_dropped[:, columns] = known[:, [_with_bits_of(runs[at - 1], 0) for at in columns]]
    rows, changes = np.divmod(np.flatnonzero(is_dropped[:, 1:] != is_dropped[:, :-1]), len(edges))
    symbols = (256 + _FIRST_BYTE[size] << 6 * (size - 1 - lacking)) + rows[::2]
    return symbols, edges[changes[::2]], edges[changes[1::2]]


def _leading_runs(search: TokenSearch, lacking: int) -> tuple[NDArray[np.int64], list[bytes]]:
    """Group the sorted texts by what they add to a character that lacks so many bytes.

    Return the groups' edges and their bytes. A text that breaks the character off adds none.
    """

    def added(text: bytes) -> bytes:
        return b"" if text[:lacking].strip(_CONTINUATIONS) else text[:lacking]

    first, end = (search.rank_of(bytes([byte])) for byte in (0x80, 0xC0))
    groups = [
        (run, len([*own])) for run, own in itertools.groupby(search.sorted_texts[first:end], added)
    ]
    return np.cumsum([first, *(count for _, count in groups)]), [run for run, _ in groups]


def _with_bits_of(continuations: bytes, bits: int) -> int:
    for byte in continuations:
        bits = bits << 6 | byte & 63
    return bits
