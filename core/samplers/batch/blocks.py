"""A buddy allocator, which hands out parts of one growing array and never has to move them."""

from __future__ import annotations

import collections
from collections.abc import Callable


class Blocks:
    """A buddy allocator. A block's size is a power of two, and divides its start."""

    def __init__(self) -> None:
        self.size = 0  # of the array
        self._free: dict[int, set[int]] = collections.defaultdict(set)  # starts, by block size

    def take(self, size: int, lengthen: Callable[[int], None]) -> int:
        """Return the start of a free block. If there is none, `lengthen` the array first.

        A call that fails half-way may lose a free block, but none is ever given out twice.
        """
        if not self._fitting(size):
            total = 2 * max(self.size, size) if self.size else size
            lengthen(total)
            while self.size < total:
                added = self.size or size
                self.size += added
                self.give_back(self.size - added, added)
        found = min(self._fitting(size))
        start = self._free[found].pop()
        while found > size:
            found //= 2
            self._free[found].add(start + found)
        return start

    def give_back(self, start: int, size: int) -> None:
        while start ^ size in self._free[size]:
            self._free[size].remove(start ^ size)
            start, size = start & ~size, 2 * size
        self._free[size].add(start)

    def _fitting(self, size: int) -> list[int]:
        return [found for found, starts in self._free.items() if found >= size and starts]
