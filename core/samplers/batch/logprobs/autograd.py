"""Gives `logprobs` a gradient in torch, without holding any copy of the logits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch


class InChunks(torch.autograd.Function):  # type: ignore[misc]
    """Scores steps in chunks. The backward pass recomputes each, to need only a chunk's memory."""

    @staticmethod
    def forward(ctx: Any, logits: Any, score: Callable[[Any], Any], chunks: Sequence[Any]) -> Any:
        result = score(logits.detach())
        ctx.save_for_backward(logits, result)
        ctx.chunks = chunks
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, weights: Any) -> tuple[Any, None, None]:
        logits, result = (saved.detach() for saved in ctx.saved_tensors)
        weights = torch.where(result > -torch.inf, weights, 0)  # a dropped token has no gradient
        gradient = torch.zeros_like(logits)
        for row, scorer, part in ctx.chunks:
            gradient[row, part] = scorer.gradient(logits[row, part], part, weights[row, part, None])
        return gradient, None, None
