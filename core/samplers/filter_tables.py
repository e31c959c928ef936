"""The tables by which a `Filter` finds its tokens. Each is one int32 array that kernels can read.

Text is compared in *symbols*. A symbol is one byte and the UTF-8 continuation bytes after it, so it
is a character, the start of one, or garbage that equals neither.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

NO_TEXT = 0xFF  # the spelling of a token that has none. No UTF-8 holds this byte
LONGEST_SYMBOL = 4  # bytes

# The lists of `Spellings`: where each token's bytes start; those bytes; the tokens in the order of
# their text; the symbols that folding changes, in order; and what each of those becomes.
BYTE_STARTS, BYTES, BY_TEXT, CASED, FOLDED = range(5)
# The lists of a `FilterTable`: a bit for each token that is always chosen; where each key's symbols
# start; those symbols; where each key's spans start; and each span's first and end in `BY_TEXT`.
BITS, KEY_STARTS, KEY_SYMBOLS, SPAN_STARTS, SPAN_FIRSTS, SPAN_ENDS = range(6)


def symbol_of(spelling: bytes) -> int:
    """Return the number that stands for a character's bytes, or for the first few of them."""
    symbol = 256 + spelling[0]
    for byte in spelling[1:]:
        symbol = symbol << 6 | byte & 63
    return symbol


class PackedLists:
    """Lists of integers, end to end and led by their bounds."""

    def __init__(self, lists: Sequence[Any]) -> None:
        bounds = np.cumsum([len(lists) + 1, *map(len, lists)])
        self.packed = np.concatenate([np.asarray(one, np.int32) for one in (bounds, *lists)])

    def __getitem__(self, number: int) -> NDArray[np.int32]:
        return self.packed[self.packed[number] : self.packed[number + 1]]


class Spellings(PackedLists):
    """The text of one tokenizer's tokens. All the tables for that tokenizer share it."""


class FilterTable(PackedLists):
    """Chooses some tokens always, and others only while the output ends with a *key*.

    A key is a run of symbols, newest first. The keys are sorted and distinct.
    """

    def __init__(
        self,
        always: NDArray[np.bool_],
        keys: Sequence[Any] = ((0,), (), (0,), (), ()),
        spellings: Spellings | None = None,
    ) -> None:
        """Pack the table.

        `always` has a flag for each of the first tokens. `keys` are the lists after `BITS`.
        """
        bits = np.packbits(np.pad(always, (0, -len(always) % 32)), bitorder="little")
        super().__init__([bits.view("<i4"), *keys])
        self.spellings = spellings
        self.depth = int(np.diff(self[KEY_STARTS]).max(initial=0))  # of the longest key


class StandInTable(FilterTable):
    """Takes a table's place while no tokenizer is known, and says how slow that is to build."""

    def __init__(self, depth: int, microseconds: float) -> None:
        super().__init__(np.zeros(0, bool))
        self.depth, self.microseconds = depth, microseconds
