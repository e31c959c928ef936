"""Runs a step on a copy of `SeparateRows`, for the backends that need their logits in one array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from samplers.arrays import ops_for
from samplers.backends.interface import DRAW, PROCESS, RUN
from samplers.backends.separate import SeparateRows


class _Buffer:
    """Memory seen both as rows and in the shapes of some tensors. New memory is all `-inf`."""

    def __init__(self) -> None:
        self._kind: Any = None
        self._memory = self.rows = torch.empty(0, device="meta")
        self.parts: list[torch.Tensor] = []

    def fit(self, shapes: list[torch.Size], like: torch.Tensor) -> None:
        if self._kind != (shapes, like.dtype, like.device):
            sizes = [shape.numel() for shape in shapes]
            if len(self._memory) < sum(sizes) or self._kind[1:] != (like.dtype, like.device):
                self._memory = like.new_full([sum(sizes) * 5 // 4], -math.inf)
            used = self._memory[: sum(sizes)]
            self.parts = [part.view(s) for part, s in zip(used.split(sizes), shapes, strict=True)]
            self._kind, self.rows = (shapes, like.dtype, like.device), used.view(-1, like.shape[-1])


class Gatherer:
    """Runs a step on a contiguous copy of `SeparateRows`.

    Steps that share it must follow one another on the device.
    """

    def __init__(self) -> None:
        self._live, self._dead = _Buffer(), _Buffer()

    def run(self, separate: SeparateRows, step: Callable[[int, torch.Tensor], Any]) -> None:
        """Call `step(task, logits)` on the copy. The engine's tensors are written last."""
        tensors, draws = separate.tensors, separate.draws
        self._live.fit([tensor.shape for tensor in tensors], tensors[0])
        torch._foreach_copy_(self._live.parts, tensors)  # one launch on a GPU
        rows = self._live.rows
        if separate.known < rows.shape[1]:
            rows[:, separate.known :].fill_(-math.inf)
        if not any(draws):
            step(PROCESS, rows)
        else:
            tokens = step((RUN if all(draws) else PROCESS) | DRAW, rows)
            tokens.masked_fill_(tokens < 0, separate.end_token)
            if all(draws):
                return self._leave_only(tokens[:, None], tensors)
            drawn = ops_for(rows).upload(np.flatnonzero(draws))
            rows.index_fill_(0, drawn, -math.inf).index_put_(
                (drawn, tokens[drawn]), rows.new_zeros(())
            )
        torch._foreach_copy_(tensors, self._live.parts)

    def _leave_only(self, tokens: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
        """Leave each row only its token. Rows that are kept dead spare a pass to erase them."""
        self._dead.fit([tensor.shape for tensor in tensors], tensors[0])
        try:
            self._dead.rows.scatter_(1, tokens, 0)
            torch._foreach_copy_(tensors, self._dead.parts)
        finally:
            self._dead.rows.scatter_(1, tokens, -math.inf)
