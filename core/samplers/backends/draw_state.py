"""The number that a `Draw` primitive carries from one position to the next, for every backend."""

from __future__ import annotations

import numpy as np

from samplers.arrays import Array, Ops
from samplers.history import FullHistory
from samplers.primitives import Draw

DEPTH = 256  # entries in a ring: the next position, and those that a request can go back to
LARGEST_START = 1e38
_NO_RING = 0  # takes the writes that must not count


class DrawState:
    """A ring of (position, number) entries for each request that draws, on the logits' device.

    Positions come from the history, which the host may not read, so all of this is array work.
    """

    def __init__(self) -> None:
        self._size = 1
        self._free: list[int] = []
        self._stale: set[int] = set()  # rings that may hold an earlier request's entries
        self._xp: Ops | None = None
        self._positions: Array = None  # 0 marks an empty entry: only later positions are stored
        self._numbers: Array = None

    def take_ring(self) -> int:
        if not self._free:
            self._size += 1
            self._free.append(self._size - 1)
        self._stale.add(self._free[-1])
        return self._free.pop()

    def free(self, ring: int) -> None:
        self._free.append(ring)

    def tables(self, xp: Ops) -> tuple[Array, Array]:
        """Return the positions and numbers on `xp`'s device, with the new rings made empty."""
        held = 0 if self._xp is None or not xp.shares_memory(self._xp) else len(self._positions)
        if xp is not self._xp or held < self._size:
            size, tables = max(held, 2 * self._size), []
            for old, dtype in (self._positions, "int64"), (self._numbers, "float32"):
                new = xp.zeros((size, DEPTH), dtype)
                tables.append(xp.put(new, xp.arange(held), xp.upload(old)) if held else new)
            self._xp, (self._positions, self._numbers) = xp, tables
        if self._stale:
            stale = xp.upload(np.array(sorted(self._stale)))
            self._positions = xp.put(self._positions, stale, xp.zeros(DEPTH, "int64"))
            self._stale.clear()
        return self._positions, self._numbers

    def along_with(self, xp: Ops, result: Array) -> Array:
        return xp.along_with(result, [self._positions, self._numbers])

    def recall(self, xp: Ops, rings: Array, history: FullHistory, starts: Array) -> Array:
        """Return a column with each row's number: the latest up to its position, or its start."""
        positions, numbers = self.tables(xp)
        stored = positions[rings]
        stored = xp.where(stored <= xp.upload(history.positions())[:, None], stored, 0)
        return xp.where(xp.max(stored) > 0, xp.take(numbers[rings], xp.argmax(stored)), starts)

    def keep(self, xp: Ops, rings: Array, history: FullHistory, numbers: Array) -> None:
        """Store a column of numbers for the next position, and forget any that lie beyond it."""
        position = xp.astype(xp.upload(history.positions()), "int64")[:, None]
        # The engine throws away what it draws after part of a prompt, and may do so after a draft.
        counts = (position[:, 0] >= 0) & (xp.upload(history.draft_counts()) == 0)
        rings = xp.where(counts, rings, _NO_RING)
        stored = self._positions[rings]
        stored = xp.where(stored <= position, stored, 0)
        is_oldest = xp.arange(DEPTH) == xp.argmax(-stored)
        self._numbers = xp.put(
            self._numbers, rings, xp.where(is_oldest, numbers, self._numbers[rings])
        )
        self._positions = xp.put(self._positions, rings, xp.where(is_oldest, position + 1, stored))


def start_of(step: Draw) -> float:
    """Return a `Draw`'s first number, held within float32."""
    return min(step.start, LARGEST_START)
