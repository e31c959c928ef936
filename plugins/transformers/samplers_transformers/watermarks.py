"""Keeps the engine's watermark on the rows whose token the chain chooses.

The engine marks the scores last of all, which has no effect once only one token is left.
"""

from __future__ import annotations

import copy
import inspect
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from transformers import (
    LogitsProcessorList,
    SynthIDTextWatermarkLogitsProcessor,
    WatermarkLogitsProcessor,
)

from samplers import Chain, SamplerError

_KINDS = WatermarkLogitsProcessor, SynthIDTextWatermarkLogitsProcessor
_CALL_OF_LIST = inspect.unwrap(LogitsProcessorList.__call__).__code__


class Mark:
    """Applies a watermark to some of the rows."""

    def __init__(self, watermark: Any, rows: Sequence[bool], device: torch.device) -> None:
        # SynthID counts its calls, and the engine goes on calling the original.
        self._watermark = copy.copy(watermark)
        self._watermark.state = None
        self._rows = torch.tensor(rows, device=device)[:, None]

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        # SynthID gives a dropped token the lowest finite score, which would bring it back to life.
        is_marked = self._rows & (scores > -math.inf)
        return torch.where(is_marked, self._watermark(input_ids, scores), scores)


def watermark_after(processor: Any) -> Any:
    """Return the watermark that follows `processor` in the list that is calling it, if one does.

    It may come from the model's own config, and nothing tells a processor of that. Only the frame
    of the list shows it.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not _CALL_OF_LIST:
        frame = frame.f_back
    listed = () if frame is None else frame.f_locals["self"]
    later = itertools.dropwhile(lambda other: other is not processor, listed)
    return next((other for other in later if isinstance(other, _KINDS)), None)


def marks_for(
    watermark: Any, chains: Sequence[Chain], draws: Sequence[bool], device: torch.device
) -> tuple[Mark | None, Mark | None]:
    """Return the marks to apply before the chain and before our draw, given each row's chain."""
    if watermark is None:
        return None, None
    if any(chain.has_watermark for chain in chains):
        raise SamplerError(
            "A token can carry only one watermark. Take watermark out of the chain, or pass "
            "watermarking_config=None."
        )
    early = [chain.greedy or chain.has_memory for chain in chains]  # these leave no choice
    late = [is_ours and not is_early for is_ours, is_early in zip(draws, early, strict=True)]
    # A bias can go first. SynthID leaves almost one token, so the chain would have nothing to do.
    if any(early) and isinstance(watermark, SynthIDTextWatermarkLogitsProcessor):
        raise SamplerError(
            "A SynthID watermark cannot mark a token that temperature(0), mirostat or adaptive_p "
            "has chosen. Take them out of the chain, or pass watermarking_config=None."
        )
    return (
        Mark(watermark, early, device) if any(early) else None,
        Mark(watermark, late, device) if any(late) else None,
    )
