"""`SeparateRows`: logits that an engine holds as a tensor for each request."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np


class SeparateRows:
    """Takes the place of the logits in `Batch.process`. The `cuda` backend copies none of them.

    Each of torch's `tensors` has one or more rows along its last axis, and is changed in place. The
    tokens from `known` on are dropped first. Each row for which `draws` is true is left with only
    the token that we draw, at 0, or with `end_token` if no token is live.
    """

    def __init__(
        self,
        tensors: Sequence[Any],
        draws: Sequence[bool],
        *,
        known: int | None = None,
        end_token: int = 0,
    ) -> None:
        self.tensors, self.draws, vocab = tensors, draws, tensors[0].shape[-1]
        self.shape, self.dtype, self.device = (
            (len(draws), vocab),
            tensors[0].dtype,
            tensors[0].device,
        )
        self.known, self.end_token = min(known or vocab, vocab), min(end_token, vocab - 1)

    def like(self) -> Any:
        """Return logits of the same shape, dtype and device, which take no memory."""
        return self.tensors[0].new_empty(()).expand(self.shape)

    @functools.cached_property
    def addresses(self) -> Any:
        """The address of each row, or None unless all are dense and of one kind."""
        vocab, found = self.shape[1], list[int]()
        row_bytes, kind = vocab * self.dtype.itemsize, (vocab, self.dtype, self.device)
        for tensor in self.tensors:
            if (
                tensor.shape[-1],
                tensor.dtype,
                tensor.device,
            ) != kind or not tensor.is_contiguous():
                return None
            start = tensor.data_ptr()
            found += range(start, start + tensor.nbytes, row_bytes)
        return np.array(found, np.int64) if len(found) == len(self.draws) else None
