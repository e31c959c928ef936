"""A cache for chains and their programs. Requests choose their size, so it counts bytes."""

import collections
import os
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

from samplers.locking import locked

_Value = TypeVar("_Value")

_ENTRY_BYTES = 512  # for the key, the entry and small objects that an estimate leaves out


class BoundedCache(Generic[_Value]):
    """Keeps the values used last, up to `most_bytes` in all. Threads may share it."""

    _lock = threading.RLock()  # one for all caches, so that a forked child can renew it

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._held_bytes = most_bytes, 0
        self._entries: collections.OrderedDict[Hashable, tuple[_Value, int]]
        self._entries = collections.OrderedDict()

    @locked
    def get(self, key: Hashable) -> _Value | None:
        """Return the value that is kept for `key`, or None."""
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    @locked
    def discard(self, key: Hashable) -> None:
        """Forget `key`, if it is kept."""
        self._held_bytes -= self._entries.pop(key, (None, 0))[1]

    @locked
    def put(self, key: Hashable, value: _Value, size: int) -> None:
        """Keep `value`, which takes about `size` bytes with its key, unless it could never fit."""
        size += _ENTRY_BYTES
        self.discard(key)
        if size > self._most_bytes:
            return
        while self._entries and self._held_bytes + size > self._most_bytes:
            self._held_bytes -= self._entries.popitem(last=False)[1][1]
        self._entries[key], self._held_bytes = (value, size), self._held_bytes + size


def _renew_lock() -> None:
    BoundedCache._lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # a child has none of the threads that might have held it
    os.register_at_fork(after_in_child=_renew_lock)
