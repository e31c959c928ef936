"""A bounded cache of masks on a device. A grammar keeps coming back to the same few."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from samplers.arrays import Ops
from samplers.backends import workspace
from samplers.backends.interface import Masks

_FEWEST = 16


class MaskTable:
    """Caches masks on a device by their content. The host keeps a copy of each."""

    def __init__(self) -> None:
        self._kind: tuple[Ops, int] | None = None
        self._entries: collections.OrderedDict[bytes, int] = collections.OrderedDict()
        self._table: Any = None

    def upload(self, xp: Ops, masks: Masks) -> Iterator[Masks]:
        """Yield the masks of the host on the device, in parts that each may displace the last."""
        most = max(workspace.MASK_BYTES // (4 * masks.table.shape[1]), 2)
        for start in range(0, len(masks.rows), most // 2):
            part = slice(start, start + most // 2)
            own = masks.table[part], masks.rows[part], masks.end_tokens[part]
            yield self._holding(xp, *own, most)._replace(is_last=part.stop >= len(masks.rows))

    def _holding(self, xp: Ops, masks: Any, rows: Any, end_tokens: Any, most: int) -> Masks:
        """Return the table with these masks in it. One copy takes the device all that it lacks."""
        count, words = masks.shape
        # It starts small and doubles, since an adapter may have a batch for each request.
        wanted = min(max(len(self._entries) + _FEWEST, count), most)
        if self._kind != (xp, words) or len(self._table) < wanted:
            self._kind = self._table = None
            self._entries.clear()
            self._table = xp.zeros((min(2 * wanted, most), words), "int32")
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
        places = np.array([entries[row] for row in lacking], np.int32)
        parts = entries, rows, end_tokens, places, masks[lacking].ravel()
        sent, start = xp.upload(np.concatenate(parts, dtype=np.int32)), 3 * count + len(places)
        if lacking:
            new = sent[start:].reshape(len(lacking), words)
            self._table = xp.put(self._table, sent[3 * count : start], new)
        self._kind = xp, words
        return Masks(self._table, *(sent[at * count : (at + 1) * count] for at in range(3)))
