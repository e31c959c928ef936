"""Allows white space between a marker and the text that a grammar constrains."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from samplers_grammars import limits
from samplers_grammars.tokens import TokenTable

SPACES = b" \t\r\n"
NOTHING = -1


class Gap:
    """Splits tokens into leading white space and a *rest*, which is another token or `NOTHING`.

    A grammar that allows "yes" can then be given that token in place of " yes".
    """

    def __init__(self, tokens: TokenTable) -> None:
        by_spelling = tokens.by_spelling()
        self.splits: dict[int, tuple[int, int]] = {}  # the bytes of white space, and the rest
        for spelling, ids in by_spelling.items():
            rest = spelling.lstrip(SPACES)
            width = len(spelling) - len(rest)
            if 0 < width <= limits.GAP and (not rest or rest in by_spelling):
                self.splits |= dict.fromkeys(ids, (width, by_spelling.get(rest, [NOTHING])[0]))
        self._tokens = np.array(list(self.splits), np.intp)
        self._widths, self._rests = np.array(list(self.splits.values()), np.intp).reshape(-1, 2).T

    def widen(self, mask: NDArray[np.int32], room: int) -> None:
        """Add to a grammar's first mask the tokens that start with at most `room` white bytes."""
        allowed = np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool)
        fits = (self._widths <= room) & (allowed[self._rests] | (self._rests == NOTHING))
        allowed[self._tokens[fits]] = True
        mask[:] = np.packbits(allowed, bitorder="little").view("<i4")
