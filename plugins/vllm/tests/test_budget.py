"""The adapter's memory at a large server's size, counted on `meta` tensors. No kernel runs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import runners
from device_watch import Memory, NoHiddenWaits, meta
from samplers import backends, hooks
from samplers_vllm.slots import Slots
from samplers_vllm.warm_up import warm_up

MIB = 2**20
REQUESTS, DRAFTS, VOCAB, CAPACITY = 1024, 7, 262_144, 131_072
CHAINS = [
    "temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)",
    "dry(0.8, breakers=[]) | repetition_penalty(1.1) | typical(0.9)",
    "tail_free(0.95) | temperature(0.7)",
]


@pytest.fixture
def backend(monkeypatch):
    """`triton` under the interpreter, and otherwise `array`."""
    if not runners.INTERPRETED:
        return "array"
    monkeypatch.setattr(backends, "choose", lambda *_: hooks.backends()["triton"])
    monkeypatch.setattr("samplers.backends.triton.launcher.interpret", lambda *_: None)
    return "triton"


def step_of(rows_each):
    """The logits and the context for requests with so many rows each, in reverse order."""
    rows = sum(rows_each)
    return meta(rows, VOCAB), SimpleNamespace(
        idx_mapping_np=np.arange(len(rows_each))[::-1],
        expanded_idx_mapping=meta(rows, dtype=torch.int64),
        expanded_local_pos=meta(rows, dtype=torch.int32),
        input_ids=meta(rows, dtype=torch.int32),
        pos=meta(rows, dtype=torch.int64),
        seq_lens_upper_bound_np=np.full(len(rows_each), CAPACITY, np.int32),
    )


def test_the_server_reserves_512_mib_at_most_and_no_step_takes_more(backend):
    states = SimpleNamespace(
        device=torch.device("meta"),
        max_num_reqs=REQUESTS,
        vocab_size=VOCAB,
        all_token_ids=SimpleNamespace(gpu=meta(REQUESTS, CAPACITY, dtype=torch.int32)),
        prompt_len=SimpleNamespace(gpu=meta(REQUESTS, dtype=torch.int32)),
    )
    steps = {
        "no drafts": step_of([1] * REQUESTS),
        "all drafts": step_of([1 + DRAFTS] * REQUESTS),
        "drafts and prefills": step_of([1 + DRAFTS] * (REQUESTS - 24) + [1] * 24),
    }
    with Memory() as memory:
        slots = Slots(states, 1 + DRAFTS, backend=backend)
        warm_up(slots, states, tokenizer=None)
        reserved = memory.held
        assert 500 * MIB < reserved <= memory.peak <= 512 * MIB
        # Each operation on `meta` takes a fraction of a millisecond, so most rows that would go
        # through `array` have no chain.
        for slot in range(REQUESTS):
            if slot % 128 < 3 or (backend == "triton" and slot % 128 % 3 != 2):
                slots.add(slot, CHAINS[slot % 128 % 3], seed=slot, end_tokens=[0])
        for name, (logits, context) in steps.items():
            memory.peak = 0
            with NoHiddenWaits():
                slots.step(logits, context)
            assert memory.peak <= reserved + MIB, name  # the MiB is for the table and the chains
            assert memory.peak <= 512 * MIB, name
