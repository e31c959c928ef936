"""Refuses stateful chains unless each row grows by exactly one token a step."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from samplers import Chain
from samplers.toolkit import refuse_memory

_ROUNDING = 1e-3  # of a float32 log-sum-exp over a vocabulary, with room to spare


class PlainDecodingCheck:
    """Infers beams and drafts from the calls of one `generate`, which announces neither."""

    def __init__(self, chains: Iterable[Chain]) -> None:
        self._chains = [chain for chain in chains if chain.has_memory]
        self._length = -1
        self._calls = 0

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> None:
        if not self._chains:
            return
        length = input_ids.shape[1]
        # The surplus step of a deferred stop is one token longer, like any other.
        if length <= self._length:
            refuse_memory(
                self._chains,
                "assisted or prompt-lookup decoding, and the lengths point to that: "
                f"{length} tokens came after {self._length}",
                "Leave out assistant_model and prompt_lookup_num_tokens, also in the model's "
                "generation_config (if you are reusing a Processor, reset() it instead)",
            )
        # The first call may hold the caller's own tensor, in any layout.
        if self._calls == 1 and _looks_like_beams(input_ids, scores):
            refuse_memory(
                self._chains,
                "beam search, and the scores point to that: they are log-probabilities",
                "Pass num_beams=1 to generate",
            )
        self._length, self._calls = length, self._calls + 1


def _looks_like_beams(input_ids: torch.Tensor, scores: torch.Tensor) -> bool:
    """Return whether a processor's arguments seem to come from beam search.

    Beam search passes a slice of its full-length buffer, and log-probabilities.

    Either sign alone could be innocent. Plain decoding builds a new tensor for each step, so it
    never gets to the second test, which waits for the device.
    """
    if input_ids.stride(0) <= input_ids.shape[1] or len(input_ids) == 1:
        return False
    return bool((scores.logsumexp(-1).abs() < _ROUNDING).all())
