"""The mark on every backend, against the oracle."""

import random

import numpy as np
import pytest
from scipy import stats

import oracle
import runners
from samplers import Batch, SamplerError, parse
from samplers.arrays import NUMPY
from samplers.backends import philox
from samplers.toolkit import keyed_uniforms

SECRETS = {"A": 42, "B": 2**64 - 1, "C": 0, "D": 0x9E3779B97F4A7C15}
BEFORE = [
    "",
    "temperature(0.8) | top_k(50) | min_p(0.05) | ",
    "xtc(1, 0.05) | ",
    "dry(0.8, breakers=[]) | ",
    "top_k(9) | presence_penalty(1) | temperature(3) | ",
]
EVERY_RUNNER = pytest.mark.parametrize("runner", runners.EVERY_DTYPE, ids=str)
EVERY_FLOAT32 = pytest.mark.parametrize("runner", runners.FLOAT32, ids=str)


@pytest.fixture(autouse=True)
def _secrets(monkeypatch):
    for name, secret in SECRETS.items():
        monkeypatch.setenv(f"SAMPLERS_WATERMARK_{name}", str(secret))


def test_the_published_values():
    # The first is a known answer of Random123, and the second is vLLM's.
    assert oracle.philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert oracle.keyed_numbers(42, [1, 2, 3, 4], [5]) == np.float32(0.18239342)
    assert keyed_uniforms(42, np.array([[1, 2, 3, 4]]), np.array([5])) == np.float32(0.18239342)


def test_every_word_is_rounded_as_in_float64():
    tops = np.arange(2**24)
    expected = ((tops + 1) / (2**24 + 1)).astype(np.float32)
    assert np.array_equal(philox.as_uniform(NUMPY, tops << 8), expected)


@EVERY_RUNNER
@pytest.mark.parametrize("vocab", [3, 301, 1280])
def test_a_mixed_batch_equals_the_oracle(runner, vocab):
    dice, rng, requests = random.Random(vocab), np.random.default_rng(vocab), []
    for row in range(runner.sized(40, 12)):
        context, history = dice.choice([1, 2, 4, 4, 5, 16]), dice.choice([0, 3, 20, 8192])
        mark = f"watermark('{dice.choice('abcd')}', {context}, {history})"
        tokens = [dice.randrange(3) for _ in range(dice.choice([0, 1, 3, 9, 70]) + 5)]
        chain = parse(dice.choice(BEFORE) + mark)
        requests.append(oracle.Request(chain, tokens[:5], tokens[5:], seed=row))
    requests.append(oracle.Request(parse("watermark('a')"), output=[1] * 5))  # a repeat
    logits = runner.logits(rng.normal(0, 2, (len(requests), vocab)))
    expected = np.array([*map(oracle.run, requests, runners.read(logits))])
    batch, again = runner.batch_of(requests), runner.logits(runners.read(logits))
    drawn = runners.read(batch.sample(again)).astype(int)
    np.testing.assert_allclose(runners.read(batch.process(logits)), expected, rtol=0.01, atol=1e-5)
    assert np.isfinite(expected[np.arange(len(requests)), drawn]).all()
    assert 0 < (np.isfinite(expected).sum(1) == 1).sum() < len(requests)


@EVERY_FLOAT32
@pytest.mark.parametrize("gap", [1, 15, 16, 17, 40, 5000])
def test_a_context_is_a_repeat_for_exactly_history_tokens(runner, gap):
    output = [9] * 7 + [1, 1, *range(10, 8 + gap), 1, 1] if gap > 1 else [9, 1, 1, 1]
    live = [
        len(runner.kept(f"watermark('a', 2, {h})", [0.0] * 8, output=output))
        for h in (gap - 1, gap)
    ]
    assert live == [1, 8]


@EVERY_FLOAT32
def test_a_wide_row_with_ties_draws_the_same_without_writing(runner):
    values = np.random.default_rng(0).normal(0, 2, (2, runner.sized(102_400, 5120))).round()
    chain = parse("temperature(0.8) | top_k(50) | watermark('d')")
    expected = [oracle.run(oracle.Request(chain), row).argmax() for row in values]
    for write in True, False:
        drawn = runner.batch(chain, chain).sample(runner.logits(values), write=write)
        assert runners.read(drawn).tolist() == expected


@EVERY_FLOAT32
def test_drafts_count_as_output(runner):
    chain, values = parse("watermark('b')"), np.random.default_rng(1).normal(0, 1, (3, 64))
    drafts = [[], [4], [4, 5]]
    batch = runner.batch(chain, prompt=[1], output=[2, 3])
    drawn = batch.sample(runner.logits(values), [0] * 3, drafts=drafts)
    requests = [oracle.Request(chain, [1], [2, 3, *own]) for own in drafts]
    assert runners.read(drawn).tolist() == [*map(np.argmax, map(oracle.run, requests, values))]


@EVERY_FLOAT32
def test_greedy_output_has_no_mark(runner):
    for key in "abcd":
        batch = runner.batch(f"temperature(0) | watermark('{key}')")
        assert runners.read(batch.sample(runner.logits([[0] + [1] * 50]))).tolist() == [1]


@EVERY_FLOAT32
def test_over_many_keys_the_draw_follows_the_probabilities(runner, monkeypatch):
    chances, count = np.array([0.4, 0.25, 0.15, 0.1, 0.06, 0.04]), runner.sized(2000, 200)
    for key in range(count):
        monkeypatch.setenv(f"SAMPLERS_WATERMARK_K{key}", str(key))
    batch = runner.batch(*(f"watermark('k{key}')" for key in range(count)), output=[1, 2], seed=0)
    drawn = runners.read(batch.sample(runner.logits(np.tile(np.log(chances), (count, 1)))))
    counts = np.bincount(drawn.astype(int), minlength=6)
    assert stats.chisquare(counts, count * chances).pvalue > 0.001


def test_a_new_secret_takes_effect_at_the_next_request(monkeypatch):
    for secret in range(4):
        monkeypatch.setenv("SAMPLERS_WATERMARK_A", str(secret))
        (batch := Batch(backend="array")).add(0, "watermark('a')")
        expected = oracle.keyed_numbers(secret, [-1] * 4, range(99)).argmax()
        assert batch.sample(np.zeros((1, 99), np.float32)).tolist() == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("watermark('a') | top_k(3)", "cannot follow watermark"),
        ("mirostat() | watermark('a')", "cannot follow mirostat"),
        ("when(thinking(), watermark('a'))", "cannot hold watermark, which ends a chain"),
        ("watermark('a', context=17)", "1 to 16"),
    ],
)
def test_a_misplaced_mark_is_refused(text, message):
    with pytest.raises(SamplerError, match=message):
        parse(text)
