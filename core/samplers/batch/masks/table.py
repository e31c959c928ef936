"""A bounded cache of masks on a device. A grammar keeps coming back to the same few."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from samplers.arrays import Ops
from samplers.backends.interface import Masks

BYTES = 32 * 2**20  # on the device, and as much again on the host for the keys
_FEWEST = 16


class MaskTable:
    """Masks are known by their content, so it serves any source."""

    def __init__(self) -> None:
        self._kind: tuple[Ops, int] | None = None
        self._entries: collections.OrderedDict[bytes, int] = collections.OrderedDict()
        self._table: Any = None

    def holding(self, xp: Ops, masks: Any) -> Masks:
        """The table with these masks in it. One copy takes the device all that it lacks."""
        rows, words = masks.shape
        # It starts small and doubles, since an adapter may have a batch for each request.
        wanted = max(min(len(self._entries) + _FEWEST, BYTES // (8 * words)), rows)
        if self._kind != (xp, words) or len(self._table) < wanted:
            self._table = xp.zeros((2 * wanted, words), "int32")
            self._entries.clear()
        self._kind = None  # until the copy is made, since a step may be tried again
        entries, lacking = [], []
        for row, key in enumerate(map(bytes, masks)):
            if key not in self._entries:
                is_full = len(self._entries) == len(self._table)
                self._entries[key] = (
                    self._entries.popitem(last=False)[1] if is_full else len(self._entries)
                )
                lacking.append(row)
            self._entries.move_to_end(key)
            entries.append(self._entries[key])
        places = np.array(entries + [entries[row] for row in lacking], np.int32)
        sent = xp.upload(np.concatenate([places, masks[lacking].ravel()]))
        if lacking:
            new = sent[len(places) :].reshape(len(lacking), words)
            self._table = xp.put(self._table, sent[rows : len(places)], new)
        self._kind = xp, words
        return Masks(self._table, sent[:rows])
