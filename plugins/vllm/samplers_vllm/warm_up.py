"""Runs a dummy request at startup, so that no real one waits for a compiler."""

from typing import Any

import numpy as np
import torch

from samplers.toolkit import PackedRows
from samplers.toolkit.serving import warm_up_chains
from samplers_vllm.slots import Slots


def warm_up(slots: Slots, states: Any, tokenizer: Any) -> None:
    """Compile the kernels, index the tokenizer, and reserve the working memory.

    vLLM sizes its cache afterwards, from the GPU memory that is left.
    """
    ramp = torch.linspace(0, -100, states.vocab_size, dtype=torch.float32, device=states.device)
    zero, first = torch.zeros(1, dtype=torch.int64, device=states.device), np.zeros(1, np.int64)
    for chain in warm_up_chains(tokenizer):
        slots.batch.add(0, chain, seed=0, end_tokens=[0])
        rows = PackedRows(
            tokens=zero[None],
            prompt_lengths=zero + 1,
            device_slots=zero,
            input_ids=zero,
            positions=zero,
            draft_counts=zero,
            request_slots=first,
            max_lengths=first + 1,
            outputs={0: first[:0]},
        )
        slots.batch.sample(ramp[None].clone(), rows)
    slots.batch.clear(0)
    slots.batch.reserve(ramp[None])
