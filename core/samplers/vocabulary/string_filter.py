"""Builds the table of the tokens that would complete one of some strings.

A token does so if it contains a whole string, or if the output ends with the start of one and the
token starts with the rest. So each way to cut a string in two gives a key and a span of tokens.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Iterator

import numpy as np

from samplers.filter_tables import FilterTable, symbol_of
from samplers.vocabulary.token_search import TokenSearch, case_folding

_Key = tuple[int, ...]
_Span = tuple[int, int]


def string_filter(search: TokenSearch, strings: Iterable[str]) -> FilterTable:
    """Return the table for these strings, which ignores case if the search does."""
    texts = sorted({string.translate(search.folding) for string in strings})
    starting_with = functools.cache(search.starting_with)
    symbol = functools.cache(lambda character: symbol_of(character.encode()))
    keys_by_span = collections.defaultdict[_Span, list[_Key]](list)
    for text in texts:
        backwards, size = tuple(map(symbol, text[::-1])), len(text)
        for cut in range(1, size):
            if span := starting_with(text[cut:].encode()):
                keys_by_span[span].append(backwards[size - cut :])
        for cut, begun, rest in _cuts_within_characters(text, bool(search.folding)):
            if span := starting_with(rest):
                keys_by_span[span].append((begun, *backwards[size - cut :]))
    spans_by_key = collections.defaultdict[_Key, list[_Span]](list)
    for span, own in keys_by_span.items():
        for key in _shortest(own):
            spans_by_key[key].append(span)
    keys = sorted(spans_by_key)
    spans = np.array([span for key in keys for span in spans_by_key[key]]).reshape(-1, 2)
    lists = (
        np.cumsum([0, *map(len, keys)]),
        [symbol for key in keys for symbol in key],
        np.cumsum([0, *(len(spans_by_key[key]) for key in keys)]),
        *spans.T,
    )
    return FilterTable(search.containing_any([t.encode() for t in texts]), lists, search.spellings)


def _cuts_within_characters(text: str, folds: bool) -> Iterator[tuple[int, int, bytes]]:
    """Yield a character's place, the symbol of its first bytes, and all the bytes after those."""
    for place, character in enumerate(text):
        for begun, rest in _halves(character, folds):
            yield place, begun, rest + text[place + 1 :].encode()


@functools.lru_cache(4096)
def _halves(character: str, folds: bool) -> list[tuple[int, bytes]]:
    """Return each way to cut the bytes of a character, or of one that folds to it."""
    variants = [character, *(_unfolding().get(character, ()) if folds else ())]
    spellings = (variant.encode() for variant in variants)
    return [(symbol_of(own[:cut]), own[cut:]) for own in spellings for cut in range(1, len(own))]


@functools.cache
def _unfolding() -> dict[str, list[str]]:
    variants = collections.defaultdict(list)
    for code, folded in case_folding().items():
        variants[folded].append(chr(code))
    return variants


def _shortest(keys: list[_Key]) -> Iterator[_Key]:
    """Leave out each key that starts with another, since that one matches whenever it does."""
    last = None
    for key in sorted(keys):
        if last is None or key[: len(last)] != last:
            yield (last := key)
