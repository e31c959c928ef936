"""Finds the text after which a grammar starts, such as `</think>`, however tokens split it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from samplers_grammars import limits
from samplers_grammars.gap import SPACES
from samplers_grammars.tokens import TokenTable

OVERSHOT = -1


class Marker:
    """Matches a marker against the output, token by token.

    *Progress* is how many of its bytes the output ends with, plus any white space after it.
    """

    def __init__(self, tokens: TokenTable, text: str) -> None:
        self._bytes, self._tokens = text.encode(), tokens
        self.length, last = len(self._bytes), self._bytes[-1]
        self._may_overshoot = [t for t, own in enumerate(tokens.spellings) if last in own[:-1]]
        self.size = 40 * len(self._may_overshoot) + 4 * tokens.words * self.length  # bytes, at most
        self._masks: dict[int, NDArray[np.int32]] = {}

    def progress_after(self, progress: int, token: int) -> int:
        """Return the new progress, or `OVERSHOT` if more than white space follows the marker."""
        text = self._bytes[:progress] + self._tokens.spellings[token]
        if self._bytes in text:
            rest = text.partition(self._bytes)[2]
            is_gap = len(rest) <= limits.GAP and not rest.strip(SPACES)
            return self.length + len(rest) if is_gap else OVERSHOT
        sizes = range(min(len(text), self.length - 1), -1, -1)
        return next(size for size in sizes if text.endswith(self._bytes[:size]))

    def mask(self, progress: int) -> NDArray[np.int32]:
        """Return the mask of all tokens but those that carry other text past the marker."""
        if progress not in self._masks:
            allowed = np.arange(32 * self._tokens.words) < self._tokens.size
            suspects = self._may_overshoot
            allowed[[t for t in suspects if self.progress_after(progress, t) == OVERSHOT]] = False
            self._masks[progress] = np.packbits(allowed, bitorder="little").view("<i4")
        return self._masks[progress]
