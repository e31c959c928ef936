"""TensorRT-LLM's callbacks work on the stream that they are given, and on no other."""

import pytest
import torch

import runners
import samplers
from samplers_trtllm import BatchedPostProcessor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")

CHAIN, ROWS, VOCAB = "repetition_penalty(1.5) | top_k(20)", 4, 32_000
SECOND = 2 * 10**9  # in the GPU's cycles, roughly


@pytest.fixture(autouse=True, params=runners.GPU_BACKENDS)
def each_backend(request, monkeypatch):
    monkeypatch.setenv("SAMPLERS_BACKEND", request.param)


def run(is_told):
    """The logits arrive late on the engine's stream, and the default stream is later still."""
    engine, callback = torch.cuda.Stream(), BatchedPostProcessor(CHAIN, None, draw=False)
    source = torch.randn(ROWS, VOCAB, generator=torch.Generator().manual_seed(0))
    tokens = source.topk(4).indices.tolist()
    on_gpu, logits = source.cuda(), torch.zeros(ROWS, 1, 1, VOCAB, device="cuda")
    stream_ptr = engine.cuda_stream if is_told else None

    def step(length):
        callback(range(ROWS), list(logits), [[row[:length]] for row in tokens], stream_ptr)

    for length in 1, 2, 3:  # compiles, and fills torch's pools
        step(length)
        torch.cuda.synchronize()
    torch.cuda._sleep(2 * SECOND)
    with torch.cuda.stream(engine):
        torch.cuda._sleep(SECOND // 4)
        logits.view(ROWS, -1).copy_(on_gpu)
    step(4)
    has_waited = engine.query()
    with torch.cuda.stream(engine):
        result = logits.view(ROWS, -1).clone()
    torch.cuda.synchronize()
    expected = samplers.apply(source, CHAIN, prompts=tokens, backend="array")
    return torch.allclose(result.cpu(), expected), has_waited


def test_the_work_is_on_the_engines_stream_and_nothing_waits():
    assert run(is_told=True) == (True, False)


def test_the_check_catches_work_on_another_stream():
    is_right, _ = run(is_told=False)
    assert not is_right
