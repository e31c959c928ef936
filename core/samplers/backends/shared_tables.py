"""Keeps one copy of a large table on each device, for as long as the table lives."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from samplers.arrays import Ops

_Table = TypeVar("_Table")
_Copy = TypeVar("_Copy")

_copies: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def on_device(xp: Ops, table: _Table, upload: Callable[[Ops, _Table], _Copy]) -> _Copy:
    """Return `upload(xp, table)`, which is called only the first time."""
    copies = _copies.setdefault(table, {})
    if (xp, upload) not in copies:
        copies.setdefault((xp, upload), upload(xp, table))
    return copies[xp, upload]
