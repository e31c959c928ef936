"""A cache for chains and what is made of them. Strangers choose their size, so it counts bytes."""

import collections
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")

_ENTRY_BYTES = 512  # for the key, the entry and small objects that an estimate leaves out


class BoundedCache(Generic[_Value]):
    """Keeps the values used last, up to `most_bytes` in all. Threads may share it."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._held_bytes = most_bytes, 0
        self._entries: collections.OrderedDict[Hashable, tuple[_Value, int]]
        self._entries, self._lock = collections.OrderedDict(), threading.Lock()

    def get(self, key: Hashable) -> _Value | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._held_bytes -= self._entries.pop(key, (None, 0))[1]

    def put(self, key: Hashable, value: _Value, size: int) -> None:
        """Keep `value`, which takes about `size` bytes with its key, unless it could never fit."""
        size += _ENTRY_BYTES
        with self._lock:
            self._held_bytes -= self._entries.pop(key, (None, 0))[1]
            if size > self._most_bytes:
                return
            while self._entries and self._held_bytes + size > self._most_bytes:
                self._held_bytes -= self._entries.popitem(last=False)[1][1]
            self._held_bytes += size
            self._entries[key] = value, size
