"""With no GPU: all work happens inside the engine's stream, and none of it waits."""

import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from device_watch import watched
from samplers_trtllm import BatchedPostProcessor, logits_post_processor_map, streams
from test_masks import Climb

VOCAB, STREAM = 64, 0xC0FFEE
CHAINS = {
    0: "dry(1, breakers=[]) | top_p(0.9)",
    1: "repetition_penalty(1.2)",
    2: "mirostat()",
    3: Climb(VOCAB),
}


class Operations(TorchDispatchMode):
    """Notes the stream of every tensor operation, allocations and uploads included."""

    def __init__(self):
        super().__init__()
        self.current, self.streams = "torch's own", []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.streams.append(self.current)
        return op(*args, **(kwargs or {}))

    @contextlib.contextmanager
    def on_stream(self, stream_ptr, device):
        before, self.current = self.current, stream_ptr
        yield
        self.current = before


def logits_for(count):
    return [torch.empty(1, 1, VOCAB, dtype=torch.float16, device="meta") for _ in range(count)]


@pytest.mark.filterwarnings("ignore:A request is being ended. its client's chain")
def test_every_operation_is_inside_the_stream(monkeypatch):
    chains, logits = dict(CHAINS), logits_for(5)
    monkeypatch.setattr(streams, "on_stream", (operations := Operations()).on_stream)
    with operations:
        batched = BatchedPostProcessor(chains, None, end_tokens=0)
        named = logits_post_processor_map({str(n): CHAINS[n] for n in CHAINS}, None, end_tokens=0)
        chains[4] = "min_p(2)"
        for length in 1, 2, 3:
            tokens = [list(range(length))]
            batched(range(5), logits, [tokens] * 5, STREAM, range(5))
            for number, callback in enumerate(named.values()):
                callback(number, logits[0], tokens, STREAM)
    assert len(operations.streams) > 1000
    assert set(operations.streams) == {STREAM}


@pytest.mark.parametrize(("stream_ptr", "entered"), [(None, []), (0, ["default"]), (7, [7])])
def test_which_stream_a_pointer_means(monkeypatch, stream_ptr, entered):
    device, seen = torch.device("cuda", 1), []
    monkeypatch.setattr(torch.cuda, "default_stream", {device: "default"}.get)
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda ptr, device: device.index and ptr)
    monkeypatch.setattr(torch.cuda, "stream", lambda s: contextlib.nullcontext(seen.append(s)))
    with streams.on_stream(stream_ptr, device):
        assert seen == entered


@pytest.mark.parametrize("draw", [None, True, False])
def test_a_step_never_waits_and_uploads_only_the_new_tokens(recwarn, draw):
    def steady_upload(length):
        callback, logits = BatchedPostProcessor(CHAINS, None, draw=draw), logits_for(4)
        for output in [], [1], [1, 2]:
            token_ids = [[[5] * length + output]] * 4
            watch = watched(callback, range(4), logits, token_ids, None, range(4))
        return watch.uploaded

    assert steady_upload(10) == steady_upload(5000) < 50
    assert not recwarn  # a wait would have been caught, and the request ended with a warning
