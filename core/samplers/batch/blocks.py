"""A buddy allocator, which hands out parts of one growing array and never has to move them."""

from __future__ import annotations

import collections


class Blocks:
    """Blocks have a power of two as their size, and start at a multiple of it."""

    def __init__(self) -> None:
        self.size = 0  # of the array
        self._free: dict[int, set[int]] = collections.defaultdict(set)  # starts, by block size

    def take(self, size: int) -> int:
        """Return the start of a free block. `self.size` grows if there is none."""
        while not (fitting := [n for n, starts in self._free.items() if n >= size and starts]):
            added = self.size or size
            self.size += added
            self.give_back(self.size - added, added)
        found = min(fitting)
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
