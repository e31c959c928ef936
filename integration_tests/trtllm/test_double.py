"""The double is as awkward as the engine, or the other tests would show little."""

import threading

import pytest
import torch

from integration_tests.conformance import tokens
from integration_tests.trtllm import double, routes
from integration_tests.trtllm.double.executor import Request, SamplingConfig
from integration_tests.trtllm.double.llm import SamplingParams, TorchLLM

PROMPT = list(range(10, 30))  # three chunks
NOTES = []  # a global, since the LLM API pickles its callback


def note(req_id, logits, token_ids, stream_ptr, client_id):
    is_elsewhere = threading.current_thread() is not threading.main_thread()
    NOTES.append((len(token_ids[0]), is_elsewhere and torch.is_inference_mode_enabled()))


def three_arguments(req_id, logits, token_ids):
    pass


@pytest.mark.parametrize(("overlaps", "lengths"), [(False, [21, 22]), (True, [20, 21])])
def test_pytorch_calls_for_each_chunk_and_may_lag(folder, overlaps, lengths):
    NOTES.clear()
    with double.installed():
        llm = TorchLLM(folder, disable_overlap_scheduler=not overlaps)
        llm.generate([PROMPT], SamplingParams(max_tokens=3, logits_processor=note))
    assert [(length, True) for length in [20, 20, 20, *lengths]] == NOTES


def test_pytorch_checks_the_signature(folder):
    with double.installed(), pytest.raises(RuntimeError, match="four or five"):
        TorchLLM(folder).generate([PROMPT], SamplingParams(logits_processor=three_arguments))


@pytest.mark.parametrize(
    ("beams", "drafts", "shape"), [(1, 0, (1, 1)), (3, 0, (1, 3)), (1, 2, (3, 1))]
)
def test_tensorrt_shapes(folder, beams, drafts, shape):
    seen = []
    sent = Request(PROMPT, 2, SamplingConfig(beams), logits_post_processor_name="a")
    with double.installed(drafts=drafts, padding=5):
        routes.execute(folder, [sent], {"a": lambda _, logits, *rest: seen.append(logits)})
    _, last = seen
    assert last.shape == (*shape, tokens.SIZE + 5)
    assert last.isnan().all()


def test_a_batch_changes_its_members_and_their_order(folder):
    batches = []
    with double.installed():
        sent = [Request([40], 4, logits_post_processor_name="batched")] * 8
        routes.execute(folder, sent, batched=lambda req_ids, *rest: batches.append(req_ids))
    assert 8 not in batches[0]
    assert any(batch != sorted(batch) for batch in batches)
    steps_of = [[n for n, batch in enumerate(batches) if i in batch] for i in range(1, 9)]
    assert any(steps[-1] - steps[0] > 3 for steps in steps_of)


def test_one_exception_fails_every_request_in_flight(folder):
    sent = [Request([40], 9, logits_post_processor_name=name) for name in (None, "a")]
    with double.installed() as rig, pytest.raises(RuntimeError, match="ZeroDivisionError"):
        routes.execute(folder, sent, {"a": lambda *arguments: 1 / 0})
    assert all(sequence.error for sequence in rig.sequences)
