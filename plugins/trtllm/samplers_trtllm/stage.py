"""Brings the requests' separate tensors together as the rows of one, and takes them back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch


class _Buffer:
    """Memory seen both as rows and in the shapes of some tensors. New memory is all `-inf`."""

    def __init__(self) -> None:
        self._kind: Any = None
        self._memory = self.rows = torch.empty(0, device="meta")
        self.parts: list[torch.Tensor] = []

    def fit(self, shapes: list[torch.Size], like: torch.Tensor) -> None:
        if self._kind != (shapes, like.dtype):
            sizes = [shape.numel() for shape in shapes]
            if len(self._memory) < sum(sizes) or self._memory.dtype != like.dtype:
                self._memory = like.new_full([sum(sizes) * 5 // 4], -math.inf)
            used = self._memory[: sum(sizes)]
            self.parts = [part.view(s) for part, s in zip(used.split(sizes), shapes, strict=True)]
            self._kind, self.rows = (shapes, like.dtype), used.view(-1, like.shape[-1])


class Stage:
    """Only one stream ever touches it, so a step cannot overtake the one before."""

    def __init__(self) -> None:
        self._live, self._dead = _Buffer(), _Buffer()
        self._shapes: list[torch.Size] = []

    def gather(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """A copy as `[rows, vocab]`."""
        self._shapes = [tensor.shape for tensor in tensors]
        self._live.fit(self._shapes, tensors[0])
        torch._foreach_copy_(self._live.parts, tensors)  # one launch on a GPU
        return self._live.rows

    def scatter(self, tensors: Sequence[torch.Tensor]) -> None:
        torch._foreach_copy_(tensors, self._live.parts)

    def scatter_only(self, tokens: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
        """Leave each row only its token. Rows that are kept dead spare a pass to erase them."""
        self._dead.fit(self._shapes, tensors[0])
        try:
            self._dead.rows.scatter_(1, tokens, 0)
            torch._foreach_copy_(tensors, self._dead.parts)
        finally:
            self._dead.rows.scatter_(1, tokens, -math.inf)
