"""On a device the `array` backend never makes the host wait, and a step's host work is bounded."""

import numpy as np
import pytest
import torch

from device_watch import meta, watched
from random_inputs import MAKERS, Dice
from samplers import AdaptiveP, Ban, Batch, Chain, Dry, History, Mirostat, Temperature, Xtc
from samplers.arrays import ops_for

METHODS = ["process", "draw", "sample"]

WAITS = {
    "item": lambda x: x.max().item(),
    "bool": lambda x: bool(x.max() > 0),
    "download": lambda x: x.cpu(),
    "nonzero": lambda x: x.nonzero(),
    "read by mask": lambda x: x[x > 0],
    "write by mask": lambda x: x.__setitem__(x > 0, x[0]),
    "index by list": lambda x: x[[0, 1]],
    "upload": lambda x: torch.zeros(3).to(x.device),
    "copy": lambda x: x.copy_(torch.zeros(3)),
    "tensor from list": lambda x: torch.tensor([1, 2], device=x.device),
}


@pytest.mark.parametrize("name", WAITS)
def test_the_check_catches_a_wait(name):
    with pytest.raises((AssertionError, RuntimeError), match=r"host wait|meta|data-independent"):
        watched(WAITS[name], meta(3))


def every_primitive():
    dice = Dice(0)
    return [
        Chain(),
        Chain(Temperature(0)),
        *(Chain(make(dice)) for name, make in MAKERS.items() if name != "dry"),
        Dry(3000, breakers=["jack", ":", [1, 2]]) | Xtc(0.5, protect=["a"], protect_end=True),
        Ban([[1, 2], "jack"]) | Temperature(0) | Mirostat(),
        Temperature(2) | AdaptiveP(0.3),
    ]


def batch_of(chains, tokenizer, length=20):
    batch = Batch(tokenizer, "array")
    for key, chain in enumerate(chains):
        batch.add(key, chain, prompt=[1] * length, output=[2])
    return batch


def tokens_from(source, rows):
    if source == "drafts":
        return {"drafts": [[3] * (row % 3) for row in range(rows)]}
    if source == "host history":
        return {"history": History(np.zeros((rows, 9), np.int32), prompt_ends=4)}
    if source == "device history":
        fields = ("slots", "starts", "prompt_ends", "ends", "draft_starts", "draft_ends")
        columns = {field: meta(rows, dtype=torch.int32) for field in fields}
        tokens, drafts = meta(50, 99, dtype=torch.int32), meta(7, dtype=torch.int32)
        return {"history": History(tokens, drafts=drafts, max_length=40, **columns)}
    return {}


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("own", torch.float32),
        ("drafts", torch.float16),
        ("host history", torch.float32),
        ("device history", torch.bfloat16),
    ],
)
@pytest.mark.parametrize("method", METHODS)
def test_no_step_waits(tokenizer, method, source, dtype):
    chains = every_primitive()
    rows, batch = len(chains), batch_of(chains, tokenizer)
    result = watched(
        getattr(batch, method), meta(rows, 100, dtype=dtype), **tokens_from(source, rows)
    ).result
    expected = ((rows, 100), dtype) if method == "process" else ((rows,), torch.int64)
    assert result.is_meta
    assert (result.shape, result.dtype) == expected


def steady_step(batch, rows, **options):
    batch.sample(meta(rows, 100), **options)
    for key in range(rows):
        batch.extend(key, [5])
    return watched(batch.sample, meta(rows, 100), **options)


def test_a_steady_step_uploads_only_the_new_tokens_and_where_they_lie(tokenizer):
    chains = every_primitive()
    short, long = (steady_step(batch_of(chains, tokenizer, n), len(chains)) for n in (20, 20_000))
    assert short.uploads == long.uploads == 1
    assert short.uploaded == long.uploaded <= 8 * len(chains)
    assert short.operations == long.operations


def test_a_steady_step_on_a_device_history_uploads_nothing(tokenizer):
    chains = every_primitive()
    options = tokens_from("device history", len(chains))
    assert steady_step(batch_of(chains, tokenizer), len(chains), **options).uploads == 0


@pytest.mark.parametrize("chain", ["mirostat()", "min_p(0.1) | adaptive_p(0.3)"])
def test_memory_never_waits_as_requests_come_rewind_and_go(tokenizer, chain):
    def life():
        batch = batch_of([chain, "top_k(5)"], tokenizer)
        for key in range(2, 20):
            batch.add(key, chain)
            batch.sample(meta(3, 100), [key, 1, 0])
            batch.extend(0, [5, 6])
            batch.process(meta(2, 100), [0, key])
            batch.rewind(0, key)
            if key % 3 == 0:
                batch.remove(key - 1)

    watched(life)


def test_more_rows_take_no_more_operations(tokenizer):
    def operations(rows):
        texts = (
            f"dry({3000 + n}) | frequency_penalty({n}) | top_k({n + 1}) | top_p(0.{n}) | xtc(0.5)"
            f" | logit_bias({{1: {n}}}) | ban([[1, {n % 9}]]) | top_h(0.{n}) | mirostat({n})"
            for n in range(1, rows + 1)
        )
        return steady_step(batch_of(texts, tokenizer), rows).operations

    assert operations(2) == operations(50)


def test_the_copy_of_the_tokens_on_a_device_stays_right(monkeypatch):
    """The CPU stands in for a device, since values are needed here."""
    monkeypatch.setattr(ops_for(torch.zeros(1)), "on_host", False)
    dice, outputs = Dice(0), [[], [], []]
    batch = batch_of(["frequency_penalty(1)"] * 3, None)
    for key in range(3):
        batch.rewind(key, 0)
    for _ in range(200):
        key, tokens = dice.randrange(3), dice.ids(dice.choice([1, 60]))
        if dice.random() < 0.3:
            del outputs[key][dice.randint(0, len(outputs[key])) :]
            batch.rewind(key, len(outputs[key]))
        if dice.random() < 0.1:
            batch.remove(key)
            batch.add(key, "frequency_penalty(1)", output=outputs[key])
        batch.extend(key, tokens)
        outputs[key] += tokens
        keys = dice.sample(range(3), 2)
        counts = [[outputs[key].count(token) for token in range(8)] for key in keys]
        assert (-batch.process(torch.zeros(2, 8), keys)).tolist() == counts
    assert batch.sample(torch.full((1, 8), -torch.inf), [0]).tolist() == [-1]


def test_a_step_whose_upload_failed_can_be_tried_again(monkeypatch):
    xp = ops_for(torch.zeros(1))
    monkeypatch.setattr(xp, "on_host", False)
    batch = Batch(backend="array")
    batch.add(0, "presence_penalty(1)", output=[1])
    batch.process(torch.zeros(1, 3))
    batch.extend(0, [2])
    with monkeypatch.context() as failing:
        failing.setattr(xp, "upload", None)
        with pytest.raises(TypeError):
            batch.process(torch.zeros(1, 3))
    assert batch.process(torch.zeros(1, 3)).tolist() == [[0, -1, -1]]
