"""`Batch.sample(logprobs=True)` on every backend, against the oracle."""

import numpy as np
import pytest

import oracle
import random_inputs
from random_inputs import MAKERS, Dice
from runners import read
from samplers import Chain, parse

DRAWING = [
    "",
    "temperature(0.7)",
    "temperature(0)",
    "top_k(20) | temperature(2) | watermark('a')",
    "watermark('a', context=1)",
    "tail_free(0.99) | mirostat(6)",
    "mirostat(6)",
    "when(position(1), temperature(2)) | min_p(0.01) | adaptive_p(0.1)",
    "when(position(1), force([3])) | mirostat(9)",
    "when(position(1), force([3])) | watermark('a')",
    "presence_penalty(1) | top_k(30) | presence_penalty(1)",
]


def check(runner, requests, rows, tolerance, **options):
    logits = runner.logits(rows)
    given, batch = read(logits), runner.batch_of(requests)
    tokens, found = map(read, batch.sample(logits, logprobs=True, **options))
    assert tokens.tolist() == read(batch.sample(runner.logits(rows))).tolist()
    for request, row, token, logprob in zip(requests, given, tokens, found, strict=True):
        expected = oracle.logprobs(request, row)[int(token)]
        assert logprob == pytest.approx(expected, abs=tolerance), request


@pytest.mark.parametrize("write", [True, False])
def test_every_sampler(runner, tokenizer, write):
    dice = Dice(write)
    chains = [Chain(MAKERS[name](dice)) for name in MAKERS for _ in range(runner.sized(3, 1))]
    requests = [random_inputs.request(dice, 300, tokenizer, chain) for chain in chains]
    rows = [random_inputs.row(dice, "peaked", 300) for _ in chains]
    check(runner, requests, rows, 2e-3, write=write)


@pytest.mark.parametrize("vocab", [50, 5120])
def test_a_rule_that_draws_gives_the_odds_that_it_drew_from(typed_runner, vocab, monkeypatch):
    monkeypatch.setenv("SAMPLERS_WATERMARK_A", "5")
    outputs = [], [1, 1]
    requests = [oracle.Request(parse(c), [], own, seed=3) for c in DRAWING for own in outputs]
    rows = np.random.default_rng(0).normal(0, 1.5, (len(requests), vocab))
    check(typed_runner, requests, rows, 1e-4 if typed_runner.dtype == "float32" else 0.04)


def test_tokens_at_infinity_share_the_probability(runner):
    rows = [[np.inf, 1, np.inf, np.nan, np.inf]] * 2
    _, found = runner.batch("", "top_p(0.9)").sample(runner.logits(rows), logprobs=True)
    assert read(found).tolist() == pytest.approx([-np.log(3)] * 2)


def test_a_wide_row_under_top_k(runner):
    rows = np.random.default_rng(1).normal(0, 2, (1, runner.sized(102_400, 9000)))
    check(runner, [oracle.Request(parse("top_k(50) | temperature(2)"))], rows, 1e-4, write=False)


def test_no_rows(runner):
    found = runner.batch().sample(runner.logits(np.zeros((0, 4))), logprobs=True)
    assert [len(one) for one in found] == [0, 0]
