"""Brings the requests' separate tensors together as the rows of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch


class Stage:
    """Only one stream ever touches it, so a step cannot overtake the one before."""

    def __init__(self) -> None:
        self._kind: Any = None
        self._memory = self._rows = torch.empty(0, device="meta")
        self._parts: list[torch.Tensor] = []

    def gather(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """A copy as `[rows, vocab]`."""
        shapes, first = [tensor.shape for tensor in tensors], tensors[0]
        if self._kind != (shapes, first.dtype):
            sizes = [shape.numel() for shape in shapes]
            if len(self._memory) < sum(sizes) or self._memory.dtype != first.dtype:
                self._memory = first.new_empty(sum(sizes) * 5 // 4)
            used = self._memory[: sum(sizes)]
            self._parts = [part.view(s) for part, s in zip(used.split(sizes), shapes, strict=True)]
            self._kind, self._rows = (shapes, first.dtype), used.view(-1, first.shape[-1])
        torch._foreach_copy_(self._parts, tensors)  # one launch on a GPU
        return self._rows

    def scatter(self, tensors: Sequence[torch.Tensor]) -> None:
        torch._foreach_copy_(tensors, self._parts)
