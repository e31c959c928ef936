"""Finds tokens by their bytes, with or without regard to case."""

from __future__ import annotations

import bisect
import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samplers.filter_tables import NO_TEXT, Spellings, symbol_of
from samplers.vocabulary.token_index import TokenIndex, index_of

_NO_TEXT = bytes([NO_TEXT])
_HEAD = 8  # bytes of a text by which it is looked up
_LAST_CASED = 0x1FFFF  # the later planes of Unicode have no case


@functools.cache
def case_folding() -> dict[int, str]:
    """Return Unicode's simple case folding, as a table for `str.translate`."""
    table = {}
    for character in map(chr, range(_LAST_CASED + 1)):
        if (folded := character.casefold()) != character:
            folded = folded if len(folded) == 1 else character.lower()
            if len(folded) == 1 and folded != character:
                table[ord(character)] = folded
    return table


class TokenSearch:
    """The tokens of one tokenizer, in the order of their text."""

    def __init__(self, spellings: Sequence[bytes], folds: bool) -> None:
        self.folding = case_folding() if folds else {}
        self.texts = list(map(_folded, spellings)) if folds else spellings
        by_text = sorted(range(len(self.texts)), key=self.texts.__getitem__)
        self.sorted_texts = [self.texts[token] for token in by_text]
        self.spellings = Spellings(
            [
                np.cumsum([0, *map(len, spellings)]),
                np.frombuffer(b"".join(spellings), np.uint8),
                by_text,
                [symbol_of(chr(code).encode()) for code in self.folding],
                [symbol_of(folded.encode()) for folded in self.folding.values()],
            ]
        )

    def rank_of(self, text: bytes) -> int:
        """Return how many of the texts sort before this one."""
        return bisect.bisect_left(self.sorted_texts, text)

    def starting_with(self, start: bytes) -> tuple[int, int] | None:
        """Return the span of the sorted texts that start with these bytes, if any do."""
        texts, first = self.sorted_texts, self.rank_of(start)
        if first == len(texts) or not texts[first].startswith(start):
            return None
        return first, self.rank_of(start[:-1] + bytes([start[-1] + 1]))

    def containing_any(self, needles: Sequence[bytes]) -> NDArray[np.bool_]:
        """Return, for each token, whether its text contains one of the needles."""
        heads, owners = self._heads
        lowest, highest = (
            np.frombuffer(b"".join(one[:_HEAD].ljust(_HEAD, fill) for one in needles), ">u8")
            for fill in (b"\x00", b"\xff")
        )
        firsts = heads.searchsorted(lowest.astype(np.uint64)).tolist()
        ends = heads.searchsorted(highest.astype(np.uint64), "right").tolist()
        found, texts = np.zeros(len(self.texts), bool), self.texts
        for needle, first, end in zip(needles, firsts, ends, strict=True):
            if len(needle) <= _HEAD:
                found[owners[first:end]] = True
            elif first < end:
                found[[t for t in owners[first:end].tolist() if needle in texts[t]]] = True
        return found

    @functools.cached_property
    def characters(self) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        """Return the texts' code points, with stray bytes as surrogates, and each text's start."""
        texts = [text.decode(errors="surrogateescape") for text in self.texts]
        codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
        return codes, np.cumsum([0, *map(len, texts[:-1])])

    @functools.cached_property
    def _heads(self) -> tuple[NDArray[np.uint64], NDArray[np.int32]]:
        """Return the bytes at each place of each text, sorted as numbers, and their tokens."""
        joined = _NO_TEXT.join([*self.texts, _NO_TEXT * _HEAD])
        lengths = [len(text) + 1 for text in self.texts]
        owners = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        heads = np.ndarray(len(owners), ">u8", joined, strides=(1,)).astype(np.uint64)
        # A long run of one byte would list its token many times, and slow every search for it.
        is_new = np.append(True, heads[1:] != heads[:-1])
        heads, owners = heads[is_new], owners[is_new]
        order = np.argsort(heads)
        return heads[order], owners[order]


_searches: weakref.WeakKeyDictionary[TokenIndex, dict[bool, TokenSearch]]
_searches = weakref.WeakKeyDictionary()


def search_of(tokenizer: Any, folds: bool) -> TokenSearch:
    """Return the search for a tokenizer. Special tokens and unused ids have no text in it."""
    index = index_of(tokenizer)
    searches = _searches.setdefault(index, {})
    if folds not in searches:
        spellings = [own or _NO_TEXT for own in index.spellings(tokenizer)]
        for token in _special_tokens(tokenizer) & {*range(len(spellings))}:
            spellings[token] = _NO_TEXT
        searches[folds] = TokenSearch(spellings, folds)
    return searches[folds]


def _special_tokens(tokenizer: Any) -> set[int]:
    added = getattr(tokenizer, "added_tokens_decoder", None)
    if not isinstance(added, Mapping):  # a bare Rust tokenizer has a method, and Mistral's neither
        added = getattr(tokenizer, "get_added_tokens_decoder", dict)()
    special = {token for token, entry in added.items() if entry.special}
    return special | {*getattr(tokenizer, "all_special_ids", ())}


def _folded(spelling: bytes) -> bytes:
    if spelling.isascii():
        return spelling.lower()
    text = spelling.decode(errors="surrogateescape").translate(case_folding())
    return text.encode(errors="surrogateescape")
