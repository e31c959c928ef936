"""What only a real GPU can show: waits, memory, streams, races and 64-bit offsets.

Under `ci/emulate`, those that ask nothing of `torch.cuda` run at small sizes, as a rehearsal.
"""

import pytest
import torch

import runners
import samplers
from benchmarks.gpu.variants import BARRIERS, team_sizes, variant
from samplers import backends, hooks
from samplers.arrays import ops_for

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
pytestmark = [] if runners.EMULATED else [needs_a_gpu]

DEVICE, VOCAB, REPEATS = ("cpu", 8512, 1) if runners.EMULATED else ("cuda", 151_936, 200)
BACKENDS = ["cuda"] if runners.EMULATED else runners.GPU_BACKENDS
FUSED = [
    "temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)",
    "top_p(0.95)",
    "temperature(3) | top_p(0.95)",
    "repetition_penalty(1.1) | temperature(0.8) | typical(0.9) | min_p(0.05)",
    "dry(0.8, breakers=[]) | min_p(0.05) | xtc(1) | temperature(1.2)",
    "no_repeat_ngram(3) | top_k(5000) | frequency_penalty(0.3) | quadratic_smoothing(0.3)",
    "top_n_sigma(2) | top_h(0.5) | dynamic_temperature(0.5, 1.5)",
    "temperature(0)",
    "mirostat()",
    "adaptive_p(0.3)",
]
EVERY_KIND = [*FUSED, "tail_free(0.9) | temperature(0.7)"]
PROMPT = [5, 6, 7, 8, VOCAB - 1, 5, 6, 9] * 200

# Each dtype compiles the kernels anew, so the third is left to the core tests.
both_widths = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
each_method = pytest.mark.parametrize("method", ["process", "draw", "sample"])
each_backend = pytest.mark.parametrize("backend", BACKENDS)
each_size = pytest.mark.parametrize("copies", [1] if runners.EMULATED else [1, 20])


def batch_of(chains, backend):
    batch = samplers.Batch(backend=backend)
    for key, chain in enumerate(chains):
        batch.add(key, chain, prompt=PROMPT, output=[5, 6], seed=key)
    return batch


def logits_for(chains, dtype=torch.float32):
    values = torch.randn(len(chains), VOCAB, generator=torch.Generator().manual_seed(0))
    return (3 * values).to(DEVICE, dtype)


def step(batch, method, logits):
    for key in range(len(batch)):
        batch.extend(key, [7])
    return getattr(batch, method)(logits)


def outcome(batch, logits):
    """The bits of the processed logits, and the drawn tokens."""
    processed = batch.process(logits.clone())
    return processed.view(torch.uint8), batch.sample(logits.clone())


def same(first, second):
    return all(map(torch.equal, first, second))


@needs_a_gpu
@both_widths
def test_the_automatic_choice_is_triton(dtype):
    logits = logits_for(FUSED, dtype)
    xp, triton = ops_for(logits), hooks.backends()["triton"]
    assert triton.refusal(xp, logits) is None
    assert backends.choose(None, xp, logits) is triton


@needs_a_gpu
@each_backend
@each_method
@pytest.mark.parametrize("chains", [FUSED, EVERY_KIND], ids=["fused", "with tail-free"])
def test_a_steady_step_does_not_synchronise(chains, method, backend):
    batch, logits = batch_of(chains, backend), logits_for(chains)
    step(batch, method, logits.clone())
    torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises(RuntimeError, match="synchroniz"):
            logits[0, 0].item()
        for _ in range(5):
            step(batch, method, logits.clone())
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_a_gpu
@each_backend
@each_method
def test_a_steady_step_takes_no_new_device_memory(method, backend):
    """A step's upload and its drawn tokens are small blocks, which torch's pool already holds."""
    batch, source = batch_of(FUSED, backend), logits_for(FUSED)
    logits = source.clone()
    for _ in range(3):
        step(batch, method, logits.copy_(source))
    held, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(30):
        step(batch, method, logits.copy_(source))
    assert torch.cuda.memory_reserved() <= reserved
    assert torch.cuda.memory_allocated() <= held
    assert torch.cuda.max_memory_allocated() - held < 16 * 1024


@needs_a_gpu
@each_backend
def test_work_runs_on_the_callers_stream(backend):
    source = logits_for(FUSED)
    expected = outcome(batch_of(FUSED, backend), source)
    batch, logits, side = batch_of(FUSED, backend), torch.zeros_like(source), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        outcome(batch, logits)
        side.synchronize()
        # The logits arrive late, so a kernel on any other stream would not find them.
        torch.cuda._sleep(10**9)
        found = outcome(batch, logits.copy_(source))
        was_still_waiting = not side.query()
    side.synchronize()
    assert was_still_waiting
    assert same(found, expected)


@each_backend
@both_widths
@each_size
def test_repeats_give_the_same_bits(copies, dtype, backend):
    chains = FUSED * copies
    batch, logits = batch_of(chains, backend), logits_for(chains, dtype)
    first = outcome(batch, logits)
    assert [n for n in range(REPEATS) if not same(outcome(batch, logits), first)] == []


@pytest.mark.parametrize("barrier", BARRIERS)
@pytest.mark.parametrize("team_size", team_sizes()[1:])
@both_widths
@each_size
def test_repeats_in_a_team_give_the_bits_of_one_block(copies, dtype, team_size, barrier):
    chains = FUSED * copies
    logits = logits_for(chains, dtype)
    with variant(team_size=1):
        alone = outcome(batch_of(chains, "cuda"), logits)
    with variant(team_size, barrier=barrier):
        batch = batch_of(chains, "cuda")
        assert [n for n in range(REPEATS) if not same(outcome(batch, logits), alone)] == []


@each_backend
def test_a_row_may_start_past_two_to_the_31_elements(backend):
    # The stride itself fits in 32 bits, so only its product with the row's number overflows.
    chains, stride = [FUSED[0], FUSED[1], FUSED[3], FUSED[5]], 2**30 + 1024
    size = (len(chains) - 1) * stride + VOCAB
    if DEVICE == "cuda" and torch.cuda.mem_get_info()[0] < 2 * size + 2**30:
        pytest.skip("this needs 7 GiB of free GPU memory")
    source = logits_for(chains, torch.bfloat16)
    spread = source.new_empty(size).as_strided(source.shape, (stride, 1))
    bits, tokens = outcome(batch_of(chains, backend), source)
    batch_of(chains, backend).process(spread.copy_(source))
    assert torch.equal(spread.contiguous().view(torch.uint8), bits)
    assert torch.equal(batch_of(chains, backend).sample(spread.copy_(source)), tokens)
