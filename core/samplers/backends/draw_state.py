"""The number that a `Draw` primitive carries from one position to the next, for every backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends.interface import Masks, Plan, Row
from samplers.history import History

DEPTH = 256  # entries for a request: the next position, and those that it can go back to
_NO_SLOT = 0  # takes the writes that must not count


class Memory:
    """A ring of (position, number) entries for each request, on the logits' device.

    Positions come from the history, which the host may not read, so all of this is array work.
    """

    def __init__(self) -> None:
        self._size = 1
        self._free: list[int] = []
        self._stale: set[int] = set()  # slots that may hold an earlier request's entries
        self._xp: Ops | None = None
        self._positions: Array = None  # 0 marks an empty entry: only later positions are stored
        self._numbers: Array = None

    def take_slot(self) -> int:
        if not self._free:
            self._free.append(self._size)
            self._size += 1
        self._stale.add(self._free[-1])
        return self._free.pop()

    def free(self, slot: int) -> None:
        self._free.append(slot)

    def tables(self, xp: Ops) -> tuple[Array, Array]:
        """The positions and numbers on `xp`'s device, with the slots newly taken made empty."""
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

    def recall(self, xp: Ops, slots: Array, position: Array, starts: Array) -> Array:
        """The number stored for the latest position up to this one. All are columns but `slots`."""
        stored = self._positions[slots]
        stored = xp.where(stored <= position, stored, 0)
        latest = xp.take(self._numbers[slots], xp.argmax(stored))
        return xp.where(xp.max(stored) > 0, latest, starts)

    def keep(self, xp: Ops, slots: Array, position: Array, numbers: Array) -> None:
        """Store the numbers for the next position, and forget any that lie beyond it."""
        stored = self._positions[slots]
        stored = xp.where(stored <= position, stored, 0)
        is_oldest = xp.arange(DEPTH) == xp.argmax(-stored)
        self._positions = xp.put(self._positions, slots, xp.where(is_oldest, position + 1, stored))
        self._numbers = xp.put(
            self._numbers, slots, xp.where(is_oldest, numbers, self._numbers[slots])
        )


def remembering(plan: Any, xp: Ops, rows: Sequence[Row], memory: Memory) -> Plan:
    """Give memory to a plan that reads and updates `plan.numbers`, a float32 for each row."""
    held = {n: (row.slot, row.program.draw.start) for n, row in enumerate(rows) if row.program.draw}
    return _RememberingPlan(plan, xp, memory, held) if held else plan


class _RememberingPlan:
    def __init__(
        self, plan: Any, xp: Ops, memory: Memory, held: dict[int, tuple[int, float]]
    ) -> None:
        memory.tables(xp)
        self._plan, self._xp, self._memory = plan, xp, memory
        slots, starts = zip(*held.values(), strict=True)
        self._rows, self._slots = xp.upload(np.array(list(held))), xp.upload(np.array(slots))
        self._starts = xp.upload(np.clip(starts, -1e38, 1e38).astype(np.float32)[:, None])

    def process(self, logits: Array, history: History, masks: Masks | None) -> Array:
        return self._run(self._plan.process, logits, history, masks)

    def draw(self, logits: Array, history: History) -> Array:
        return self._memory.along_with(self._xp, self._plan.draw(logits, history))

    def sample(self, logits: Array, history: History, masks: Masks | None) -> Array:
        return self._run(self._plan.sample, logits, history, masks)

    def _run(
        self, step: Callable[..., Array], logits: Array, history: History, masks: Masks | None
    ) -> Any:
        xp, plan, rows = self._xp, self._plan, self._rows

        def column(values: Array) -> Array:
            return xp.astype(xp.upload(values)[rows], "int64")[:, None]

        drafts = column(history.draft_ends) - column(history.draft_starts)
        position = column(history.ends) - column(history.prompt_ends) + drafts
        numbers = self._memory.recall(xp, self._slots, position, self._starts)
        plan.numbers = xp.put(plan.numbers, rows, numbers[:, 0])
        result = step(logits, history, masks)
        # The engine throws away what it draws after part of a prompt, and may do so after a draft.
        counts = (position >= 0) & (drafts <= 0)
        slots = xp.where(counts[:, 0], self._slots, _NO_SLOT)
        self._memory.keep(xp, slots, position, plan.numbers[rows][:, None])
        return self._memory.along_with(xp, result)
