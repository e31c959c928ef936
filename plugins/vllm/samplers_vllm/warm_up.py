"""Steps on made-up requests while the server starts, so that no real one waits for a compiler."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from samplers import Batch, Chain, Dry, SamplerError, TopP, parse
from samplers_vllm.slots import Slots

_GRAMMAR = """json_schema('{"type": "string"}', after="</think>")"""


def warm_up(states: Any, most_rows: int, tokenizer: Any) -> None:
    """Compile the kernels, index the tokenizer, and take the scratch memory of a full batch.

    vLLM sizes its cache afterwards, from the GPU memory that is left.
    """
    requests = 1 if states.device.type == "cpu" else states.max_num_reqs
    chain = (Dry(0.8, breakers=()) if tokenizer is None else Dry(0.8)) | TopP(0.9)
    slots = Slots(states, most_rows, Batch(tokenizer))
    ramp = torch.linspace(0, -100, states.vocab_size, dtype=torch.float32, device=states.device)
    for one in [chain, *(grammar | chain for grammar in warm_up_grammars(tokenizer))]:
        for slot in range(requests):
            slots.clear(slot)
            slots.add(slot, one, seed=0, end_tokens=[0])
        for rows_each in {1, most_rows}:
            context = _context(requests, rows_each, ramp.device)
            slots.step(ramp.repeat(requests * rows_each, 1), context)


def warm_up_grammars(tokenizer: Any) -> list[Chain]:
    """Build the tokenizer's tables for grammars. Returns the chain that did it, if any can run."""
    try:
        chain = parse(_GRAMMAR)
        Batch(tokenizer).add(0, chain, end_tokens=[0])
    except SamplerError:  # a request with a grammar will be told why
        return []
    return [chain]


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
