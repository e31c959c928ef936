"""`SlotBatch`: for an engine that gives each request a slot, and has its rows in index arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from samplers.backends.interface import DRAW, PROCESS, RUN
from samplers.backends.rows import PackedRows
from samplers.batch.compiling import EndTokens
from samplers.batch.step import Stepper
from samplers.errors import SamplerError, quote
from samplers.reading import ChainLike


class SlotBatch:
    """Like a `Batch` whose keys are the engine's slots, from 0 up to `size`, for torch's logits.

    The kernels read the engine's own arrays, so the order of the rows and their drafts cost the
    host nothing. The rows of a vacant slot come back as they were.
    """

    def __init__(self, size: int, tokenizer: Any = None, backend: str | None = None) -> None:
        self._size, self._stepper = size, Stepper(tokenizer, backend)
        for slot in range(size):
            self._stepper.clear(slot)

    def add(
        self, slot: int, chain: ChainLike, *, seed: int | None = None, end_tokens: EndTokens = None
    ) -> None:
        """Start a request in place of the slot's last. If it is refused, the slot is vacant."""
        self.clear(slot)
        self._stepper.add(int(slot), chain, seed, end_tokens, None)

    def clear(self, slot: int) -> None:
        """Make a slot vacant."""
        if not isinstance(slot, int | np.integer) or not 0 <= slot < self._size:
            raise SamplerError(
                f"A slot must be an integer from 0 to {self._size - 1}; got {quote(slot)}."
            )
        if slot in self:
            self._stepper.clear(slot)

    def process(self, logits: Any, rows: PackedRows) -> Any:
        """Run each row's chain, as `Batch.process` does."""
        return self._step(PROCESS, logits, rows)

    def sample(self, logits: Any, rows: PackedRows, *, write: bool = True) -> Any:
        """Run each row's chain and draw, as `Batch.sample` does. A dead row always draws -1."""
        return self._step((PROCESS if write else RUN) | DRAW, logits, rows)

    def reserve(self, logits: Any) -> None:
        """Take all the device memory that a step can need, as `Batch.reserve` does."""
        self._stepper.reserve(logits)

    def __contains__(self, slot: int) -> bool:
        return slot in self._stepper.compiled

    def __len__(self) -> int:
        return len(self._stepper.compiled)

    def _step(self, task: int, logits: Any, rows: PackedRows) -> Any:
        xp = self._stepper.prepare(logits)
        rows.check(self._stepper.row_count, self._size)
        if not self._stepper.row_count:
            return xp.zeros(0, "int64") if task & DRAW else logits
        return self._stepper.run(task, logits, rows)
