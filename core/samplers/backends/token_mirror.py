"""A device's copy of a batch's own tokens. It gets only those that some chain reads."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from samplers.arrays import Array, Ops
from samplers.history import PER_ROW, FullHistory

_LONG_RUN = 1024  # new tokens of one request that go to a device in a copy of their own


class TokenMirror:
    """Keeps a device's copy of a batch's tokens up to date.

    In each method, `stored` is the host's history with an entry for each slot.
    """

    def __init__(self) -> None:
        self.sent = np.zeros(
            0, np.int64
        )  # by slot: the place up to which the device has its tokens
        self.is_read = np.zeros(0, bool)  # by slot
        # For some rows, the result of `send`. Whoever changes a token sets it to None.
        self.last: tuple[Any, FullHistory, Array] | None = None
        self._xp: Ops | None = None
        self._tokens: Array = None

    def send(
        self, xp: Ops, stored: FullHistory, slots: Any, history: FullHistory
    ) -> tuple[FullHistory, Array]:
        """Return the history of these slots, and the slots, on the device. It takes one copy."""
        names = [name for name in PER_ROW if name not in history.constants]
        table = np.concatenate([slots, 0 * slots, *(getattr(history, n) for n in names)])
        table = np.concatenate([table, history.drafts])
        if len(read := slots[self.is_read[slots]]):
            table, tokens = self._catch_up(xp, stored, read, table), self._tokens
        else:
            table = xp.upload(table)
            tokens = table[:0]
        size = len(slots)
        on_device, zeros, *columns = (
            table[n * size : (n + 1) * size] for n in range(2 + len(names))
        )
        fields = {**dict.fromkeys(PER_ROW, zeros), **dict(zip(names, columns, strict=True))}
        drafts = table[(2 + len(names)) * size :]
        return dataclasses.replace(history, tokens=tokens[None], drafts=drafts, **fields), on_device

    def all_but_newest(self, xp: Ops, stored: FullHistory, slots: Any, ends: Any) -> Array:
        """Return the tokens on the device, where each of these slots may lack its last one.

        That is None if none of them is read. The caller stores those, and then calls `mark_sent`.
        """
        if not np.count_nonzero(is_read := self.is_read[slots]):  # quicker than `any`
            return None
        self._make_room(xp, stored)
        if np.count_nonzero(is_behind := (ends - self.sent[slots] > 1) & is_read):
            self._catch_up(xp, stored, slots[is_behind], slots[:0])
        return self._tokens

    def mark_sent(self, stored: FullHistory, slots: Any) -> None:
        """Note that the device has all the tokens of these slots."""
        self.sent[slots] = stored.ends[slots]

    def _catch_up(self, xp: Ops, stored: FullHistory, slots: Any, table: Any) -> Array:
        """Send the tokens that the slots lack. Return `table`, which goes in the same copy."""
        self._make_room(xp, stored)
        tokens, ends = stored.tokens[0], stored.ends[slots]
        for slot in set(slots[ends - self.sent[slots] > _LONG_RUN].tolist()):
            run = slice(int(self.sent[slot]), int(stored.ends[slot]))
            self._tokens = xp.put(self._tokens, run, xp.upload(tokens[run]))
            self.sent[slot] = run.stop
        lacking = ends - self.sent[slots]
        new = int(lacking.sum())
        places = np.arange(new) + np.repeat(ends - lacking.cumsum(), lacking)
        if not new + len(table):
            return None
        copy = xp.upload(np.concatenate([places, tokens[places], table]))
        if new:
            self._tokens = xp.put(self._tokens, copy[:new], copy[new : 2 * new])
        self.mark_sent(stored, slots)  # only now, so that a step that failed can be tried again
        return copy[2 * new :]

    def _make_room(self, xp: Ops, stored: FullHistory) -> None:
        size = stored.tokens.shape[1]
        if self._xp is not xp:
            self._xp, self._tokens, self.sent[:] = None, None, stored.starts
            self._xp, self._tokens = xp, xp.zeros(size, "int64")
        elif self._tokens.shape[0] < size:
            self._tokens = xp.put(xp.zeros(size, "int64"), slice(len(self._tokens)), self._tokens)
