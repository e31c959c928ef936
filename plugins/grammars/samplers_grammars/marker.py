"""Finds the text after which a grammar starts, such as `</think>`, however tokens split it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from samplers_grammars.tokens import Tokens

OVERSHOT = -1


class Marker:
    """*Progress* is how many of its bytes the output ends with."""

    def __init__(self, tokens: Tokens, text: str) -> None:
        self._bytes, self._tokens = text.encode(), tokens
        self.length, last = len(self._bytes), self._bytes[-1]
        self._may_overshoot = [t for t, own in enumerate(tokens.spellings) if last in own[:-1]]
        self.size = 40 * len(self._may_overshoot) + 4 * tokens.words * self.length  # bytes, at most
        self._masks: dict[int, NDArray[np.int32]] = {}

    def progress_after(self, progress: int, token: int) -> int:
        """`length` once it is complete, and `OVERSHOT` if the token goes on past it."""
        text = self._bytes[:progress] + self._tokens.spellings[token]
        if self._bytes in text:
            return self.length if text.index(self._bytes) + self.length == len(text) else OVERSHOT
        sizes = range(min(len(text), self.length - 1), -1, -1)
        return next(size for size in sizes if text.endswith(self._bytes[:size]))

    def mask(self, progress: int) -> NDArray[np.int32]:
        """Every token but those that would carry unconstrained text past the marker."""
        if progress not in self._masks:
            allowed = np.arange(32 * self._tokens.words) < self._tokens.size
            suspects = self._may_overshoot
            allowed[[t for t in suspects if self.progress_after(progress, t) == OVERSHOT]] = False
            self._masks[progress] = np.packbits(allowed, bitorder="little").view("<i4")
        return self._masks[progress]
