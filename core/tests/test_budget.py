"""Scratch on a device stays within 512 MiB, and slices of a batch give what the whole would.

Memory is counted on `meta` tensors, which have sizes and no values.
"""

import numpy as np
import pytest
import torch

import random_inputs
import runners
from device_watch import Memory, meta
from random_inputs import MAKERS, WITHOUT_MEMORY, Dice
from runners import bits
from samplers import Batch, Chain, Dry, History, parse
from samplers.backends.array import runner as array_runner
from samplers.batch import segments
from test_calls import HALF
from test_masks import Climb

MIB = 2**20
BOUND, VOCAB = 512 * MIB, 262_144
on_array = pytest.mark.skipif(runners.INTERPRETED, reason="it does not involve Triton")


def peak_of(call, *args, **kwargs):
    with Memory() as memory:
        call(*args, **kwargs)
    return memory.peak


def test_the_count_sees_temporaries_and_not_the_input():
    x = meta(MIB)
    assert peak_of(lambda: x.add_(1)[1:]) == 0
    assert peak_of(lambda: [(x + 1).sum() for _ in range(3)]) // MIB == 4
    assert peak_of(lambda: (x + 1) * (x + 2)) == 12 * MIB


@on_array
@pytest.mark.parametrize("method", ["process", "sample"])
def test_array_at_2048_rows(method):
    batch, chains = Batch(backend="array"), ["tail_free(0.9)", "presence_penalty(1) | top_p(0.9)"]
    for key in range(2048):
        batch.add(key, chains[key % 2], output=[1])
    assert 100 * MIB < peak_of(getattr(batch, method), meta(2048, VOCAB)) <= BOUND


@on_array
@pytest.mark.parametrize("name", [*MAKERS, "grammar", "call"])
def test_array_with_each_sampler(tokenizer, name):
    """With twice the rows of a slice, since further slices take no more."""
    sampler = {"grammar": Climb(VOCAB), "call": HALF}.get(name) or MAKERS[name](Dice(0))
    batch = Batch(tokenizer, "array")
    for key in range(42):
        batch.add(key, sampler, output=[1])
    for dtype in torch.float32, torch.bfloat16:
        assert peak_of(batch.sample, meta(42, VOCAB, dtype=dtype)) <= BOUND


@on_array
@pytest.mark.parametrize(
    "chain",
    [
        Dry(0.8, 1.01, breakers=[[n, *[7] * 63] for n in range(256)]),
        "repetition_penalty(1.1) | no_repeat_ngram(4)",
        f"ban({[[n, *[7] * 20] for n in range(2000)]})",
    ],
    ids=["breakers", "penalties", "bans"],
)
def test_array_with_long_histories_and_lists(chain):
    batch = Batch(backend="array")
    for key in range(64):
        batch.add(key, chain)
    history = History(meta(64, 2**20, dtype=torch.int32), prompt_ends=5)
    assert peak_of(batch.process, meta(64, 32_000), history=history) <= BOUND


@pytest.fixture
def small_slices(monkeypatch):
    """Call it, and batches made afterwards take two rows or fewer at a time."""

    def shrink():
        monkeypatch.setattr(array_runner.ArrayRunner, "_rows_at_once", lambda *_: 2)
        monkeypatch.setattr(segments, "_COPIES", 2**40)
        if runners.HAS_TRITON:
            from samplers.backends.triton import scratch

            monkeypatch.setattr(scratch, "ARENA_BYTES", 110_000)

    return shrink


@pytest.mark.parametrize("write", [True, False])
def test_slices_give_the_same_bits_as_the_whole(typed_runner, tokenizer, small_slices, write):
    dice = Dice(f"slices {typed_runner}")
    chains = [random_inputs.chain(dice, WITHOUT_MEMORY, longest=2) for _ in range(2)]
    chains += [parse("tail_free(0.9)") | HALF, Climb(60) | parse("mirostat()"), Chain()]
    requests = [random_inputs.request(dice, 60, tokenizer, one) for one in chains * 3]
    for request in requests[3::5]:
        request.output[:] = [2]
    rows = [random_inputs.row(dice, "peaked", 60) for _ in requests]

    def outcome():
        batch, logits = typed_runner.batch_of(requests), typed_runner.logits(rows)
        tokens = batch.sample(logits, write=write).tolist()
        return tokens, write and bits(batch.process(typed_runner.logits(rows)))

    whole = outcome()
    small_slices()
    assert outcome() == whole


def test_a_history_longer_than_the_vocabulary_is_read_whole(runner):
    batch = runner.batch("frequency_penalty(1)", output=[0] + [1] * 9000)
    assert batch.process(runner.logits(np.zeros((1, 3)))).tolist() == [[-1, -9000, 0]]
