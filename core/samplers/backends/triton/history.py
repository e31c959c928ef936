"""Turns a step's rows into kernel arguments, uploading whatever the host holds in one copy."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends import columns
from samplers.backends.rows import PackedRows, Rows, StoredRows
from samplers.history import PER_ROW, FullHistory


class Located(NamedTuple):
    """A step's rows as arguments. `rows.py` says how the kernels read them."""

    slots: int
    tokens: tuple[int, ...]  # for `edit` alone
    positions: tuple[int, ...]
    arrays: Any  # held because the others have their addresses


class Locator:
    def __init__(self, xp: Ops, device: Any) -> None:
        self._xp, self._device = xp, device
        self._sent: tuple[bytes, Array] = b"", None
        # The last history: whether its tokens were wanted, and the results of `_fields_of`.
        self._last: tuple[Any, bool, dict[str, int], dict[str, Any]] = None, False, {}, {}

    def __call__(self, rows: Rows, reads_tokens: bool) -> Located:
        if isinstance(rows, PackedRows):
            return _locate_packed(rows)
        if type(rows) is StoredRows and len(rows.slots) == 1 and not self._xp.on_host:
            return _locate_lone(self._xp, rows)
        history = rows.history(self._xp)
        if self._last[0] is not history or self._last[1] != reads_tokens:
            self._last = history, reads_tokens, *self._fields_of(history, reads_tokens)
        _, _, in_place, others = self._last
        packed, hosted, held = dict(in_place), {}, [history]
        slots = rows.slots if rows.device_slots is None else rows.device_slots
        for name, array in ("table_slots", slots), *others.items():
            if isinstance(array, np.ndarray):
                hosted[name] = array
            else:
                held.append(self._xp.upload(array).contiguous())
                packed[name] = columns.of_array(held[-1])
        if hosted:
            packed.update(self._upload(hosted))
        slot_count, capacity = history.tokens.shape
        strides = history.tokens.stride() if in_place.get("tokens") else (capacity, 1)
        tokens = packed["tokens"], *strides, slot_count, capacity, packed["drafts"]
        slots, starts, *positions = map(packed.__getitem__, PER_ROW)
        tokens = *tokens, history.drafts.shape[0], slots, starts
        return Located(packed["table_slots"], tokens, (0, *positions), held)

    def _fields_of(
        self, history: FullHistory, reads_tokens: bool
    ) -> tuple[dict[str, int], dict[str, Any]]:
        """Return the columns that the kernels can read as they are, and the other arrays."""
        in_place = {name: columns.of_constant(value) for name, value in history.constants.items()}
        others = {}
        for name in "tokens", "drafts", *PER_ROW:
            array = getattr(history, name)
            if name in in_place:
                continue
            if 0 in array.shape or (name == "tokens" and not reads_tokens):
                in_place[name] = 0
            elif getattr(array, "device", None) != self._device:
                others[name] = np.asarray(array) if getattr(array, "is_cpu", True) else array
            elif name == "tokens" or array.is_contiguous():
                in_place[name] = columns.of_array(array)
            else:
                others[name] = array
        return in_place, others

    def _upload(self, arrays: dict[str, Any]) -> dict[str, int]:
        """Return a column for each array of the host. They travel only if any has changed."""
        table = np.concatenate(list(arrays.values()), axis=None, dtype=np.int64)
        if (content := table.tobytes()) != self._sent[0]:
            self._sent = content, self._xp.upload(table)
        column, packed = columns.of_array(self._sent[1]), {}
        for name, array in arrays.items():
            packed[name], column = column, column + 8 * array.size
        return packed


def _locate_lone(xp: Ops, rows: StoredRows) -> Located:
    """Describe a batch's only row by constants, so that a step uploads nothing."""
    slot, stored, mirror = int(rows.slots[0]), rows.by_slot, rows.mirror
    start, end = int(stored.starts[slot]), int(stored.ends[slot])
    on_device, address, size = None, 0, 0
    if mirror.is_read[slot]:
        on_device = mirror.all_but_newest(xp, stored, rows.slots, end)
        if mirror.sent[slot] < end:
            on_device[end - 1].fill_(int(stored.tokens[0, end - 1]))
            mirror.sent[slot] = end
        address, size = columns.of_array(on_device), on_device.shape[0]
    constant = columns.of_constant
    tokens = address, size, 1, 1, size, 0, 0, 0, constant(start)
    positions = 0, constant(int(stored.prompt_ends[slot])), constant(end), 0, 0
    return Located(constant(slot), tokens, positions, on_device)


def _locate_packed(rows: PackedRows) -> Located:
    dense = rows.columns()
    drafts, slots, prompt_ends, positions, counts = map(columns.of_array, dense)
    stored = columns.of_array(rows.tokens), *rows.tokens.stride(), *rows.tokens.shape
    tokens = *stored, drafts, dense[0].shape[0], slots, 0
    return Located(slots, tokens, (1, prompt_ends, positions, 0, counts), dense)
