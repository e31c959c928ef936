"""vLLM's adapter at a real model's sizes, with the tokens in pinned host memory, as in vLLM."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import agreement
import oracle
import runners
import samplers
from benchmarks.gpu.pinned import pinned
from samplers_vllm.slots import Slots
from samplers_vllm.warm_up import warm_up

RUNNERS = [runner for runner in runners.FLOAT32 if runner.backend in runners.GPU_BACKENDS]
pytestmark = pytest.mark.skipif(not RUNNERS, reason="there is no CUDA GPU")

SLOTS, CAPACITY, STEPS = 256, 8192, 3
# By slot: the chain, and the prompt's length. The longest do not fit in a block's shared memory.
REQUESTS = {
    255: ("repetition_penalty(1.3) | temperature(0.8) | top_k(50) | top_p(0.9)", 6000),
    0: ("frequency_penalty(0.7) | min_p(0.05)", 1),
    17: ("dry(0.8, allowed_length=1, breakers=[]) | min_p(0.05)", 4095),
    3: ('frequency_penalty(0.01, scope="all")', 8000),
    4: ("no_repeat_ngram(2) | top_p(0.95)", 300),
    90: ('presence_penalty(2, scope="all", window=5)', 5000),
}


@pytest.mark.parametrize("most_rows", [1, 3], ids=["plain", "drafts"])
@pytest.mark.parametrize("runner", RUNNERS or [None], ids=str)
def test_each_step_sees_what_the_host_has_written(runner, most_rows):
    vocab, rng = runner.sized(151_936, 2504), np.random.default_rng(0)
    tokens, tokens_view = pinned(torch.ones(SLOTS, CAPACITY, dtype=torch.int32), runner.device)
    lengths, lengths_view = pinned(torch.zeros(SLOTS, dtype=torch.int32), runner.device)
    states = SimpleNamespace(
        device=torch.device(runner.device),
        max_num_reqs=SLOTS,
        vocab_size=vocab,
        all_token_ids=SimpleNamespace(gpu=tokens_view),
        prompt_len=SimpleNamespace(np=lengths.numpy(), gpu=lengths_view),
    )
    slots = Slots(states, most_rows, backend=runner.backend)
    warm_up(slots, states, tokenizer=None)

    def some_tokens(count):
        return (vocab - 1 - rng.integers(0, 40, count)).tolist()

    prompts, outputs = {}, {slot: [] for slot in REQUESTS}
    for slot, (chain, length) in REQUESTS.items():
        prompts[slot], lengths[slot] = some_tokens(length), length
        slots.add(slot, chain, seed=slot, end_tokens=[0])

    for _ in range(STEPS):
        order, rows, requests, bounds = rng.permutation(list(REQUESTS)), [], [], []
        for slot in order.tolist():
            stored, drafts = prompts[slot] + outputs[slot], some_tokens(rng.integers(most_rows))
            tokens[slot, : len(stored)] = torch.tensor(stored)
            bounds.append(len(stored) + len(drafts))
            for place, fed in enumerate([stored[-1], *drafts]):
                rows.append((slot, place, fed, len(stored) - 1 + place))
                chain, output = samplers.parse(REQUESTS[slot][0]), outputs[slot] + drafts[:place]
                requests.append(oracle.Request(chain, prompts[slot], output, slot, end_tokens=[0]))
            outputs[slot] += some_tokens(1)
        by_row, places, fed, positions = zip(*rows, strict=True)
        context = SimpleNamespace(
            idx_mapping_np=order.astype(np.int32),
            expanded_idx_mapping=runner.integers(by_row, "int32"),
            expanded_local_pos=runner.integers(places, "int32"),
            input_ids=runner.integers(fed, "int32"),
            pos=runner.integers(positions),
            seq_lens_upper_bound_np=np.array(bounds, np.int32),
        )
        given = rng.normal(0, 3, (len(rows), vocab)).astype(np.float32)
        given[:, -40:] += 12  # so that no cut hides what the history does to its tokens
        result = runners.read(slots.step(runner.logits(given), context))
        for request, before, after in zip(requests, given, result, strict=True):
            agreement.assert_agrees(request, before.astype(float), after)
