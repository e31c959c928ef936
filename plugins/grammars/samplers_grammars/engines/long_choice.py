"""Follows a long choice by bisection in its sorted options, which all its requests share.

llguidance would compile the whole list again for each request, and refuses one this long.
"""

from __future__ import annotations

import bisect
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samplers.toolkit import BoundedCache
from samplers_grammars.engines import Engine, Matcher, Source
from samplers_grammars.tokens import TokenTable

_MASK_BYTES = 8 * 2**20  # of the masks that one choice keeps
_BYTES_PER_OPTION = 48  # beside its text


class _Options:
    def __init__(self, texts: list[str], tokens: TokenTable) -> None:
        self.tokens, self._sorted = tokens, sorted({text.encode() for text in texts})
        self._by_spelling, self._spellings = tokens.table(_vocabulary)
        self._masks: BoundedCache[NDArray[np.int32]] = BoundedCache(_MASK_BYTES)

    def extended(self, text: bytes, token: int) -> bytes | None:
        """Return the text with the token's bytes, if an option starts so."""
        spelling = self.tokens.spellings[token]
        is_text = token in self._by_spelling.get(spelling, ())
        return text + spelling if is_text and _starts_any(text + spelling, self._sorted) else None

    def mask(self, text: bytes) -> NDArray[np.int32]:
        if (mask := self._masks.get(text)) is None:
            ids = [t for piece in self._pieces(text) for t in self._by_spelling.get(piece, ())]
            is_complete = self._sorted[bisect.bisect_left(self._sorted, text)] == text
            mask = self.tokens.mask_of(ids + [self.tokens.end] * is_complete)
            self._masks.put(text, mask, mask.nbytes + len(text))
        return mask

    def _pieces(self, text: bytes) -> Iterator[bytes]:
        """Yield each way to go on from `text` with which some token starts."""
        options, waiting = self._sorted, [text]
        while waiting:
            start = waiting.pop()
            at = bisect.bisect_right(options, start)
            while at < len(options) and options[at].startswith(start):
                longer = options[at][: len(start) + 1]
                if _starts_any(longer[len(text) :], self._spellings):
                    waiting.append(longer)
                    yield longer[len(text) :]
                at = bisect.bisect_left(options, longer + b"\xff", at)  # no UTF-8 has that byte


def _starts_any(start: bytes, in_order: list[bytes]) -> bool:
    at = bisect.bisect_left(in_order, start)
    return at < len(in_order) and in_order[at].startswith(start)


def _vocabulary(tokens: TokenTable) -> tuple[dict[bytes, list[int]], list[bytes]]:
    by_spelling = tokens.by_spelling()
    for token in tokens.markers:
        by_spelling.setdefault(tokens.spellings[token], []).append(token)
    return by_spelling, sorted(by_spelling)


class _Matcher(Matcher):
    def __init__(self, options: _Options) -> None:
        self._options, self._texts = options, [b""]  # the output after each number of tokens

    def advance(self, tokens: list[int]) -> int:
        for count, token in enumerate(tokens):
            if (text := self._options.extended(self._texts[-1], token)) is None:
                return count
            self._texts.append(text)
        return len(tokens)

    def back(self, count: int) -> bool:
        del self._texts[len(self._texts) - count :]
        return True

    @classmethod
    def fill(cls, matchers: Mapping[int, Any], masks: NDArray[np.int32]) -> dict[int, Exception]:
        for row, matcher in matchers.items():
            masks[row] = matcher._options.mask(matcher._texts[-1])
        return {}


def _compile(source: Source, tokens: TokenTable) -> tuple[Callable[[], Matcher], int]:
    texts = json.loads(source.text)
    size = len(source.text.encode()) + _BYTES_PER_OPTION * len(texts) + _MASK_BYTES
    return functools.partial(_Matcher, _Options(texts, tokens)), size


ENGINE = Engine(lambda source: 0, _compile)
