"""Steps on made-up requests while the server starts, so that no real one waits for a compiler."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from samplers import Batch
from samplers.toolkit.serving import warm_up_chains
from samplers_vllm.slots import Slots


def warm_up(states: Any, most_rows: int, tokenizer: Any) -> None:
    """Compile the kernels, index the tokenizer, and take the scratch memory of a full batch.

    vLLM sizes its cache afterwards, from the GPU memory that is left.
    """
    requests = 1 if states.device.type == "cpu" else states.max_num_reqs
    slots = Slots(states, most_rows, Batch(tokenizer))
    ramp = torch.linspace(0, -100, states.vocab_size, dtype=torch.float32, device=states.device)
    for chain in warm_up_chains(tokenizer):
        for slot in range(requests):
            slots.clear(slot)
            slots.add(slot, chain, seed=0, end_tokens=[0])
        for rows_each in {1, most_rows}:
            context = _context(requests, rows_each, ramp.device)
            slots.step(ramp.repeat(requests * rows_each, 1), context)


def _context(requests: int, rows_each: int, device: torch.device) -> SimpleNamespace:
    """The dtypes are vLLM's own: Triton compiles again for any other."""
    rows = torch.arange(requests * rows_each, device=device)
    places = rows % rows_each
    return SimpleNamespace(
        idx_mapping_np=np.arange(requests),
        expanded_idx_mapping=rows // rows_each,
        expanded_local_pos=places.int(),
        input_ids=places.int(),
        pos=places,
        seq_lens_upper_bound_np=np.full(requests, rows_each),
    )
