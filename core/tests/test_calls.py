"""Array functions between the stages of a chain."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import pytest
from pydantic.dataclasses import dataclass

import device_watch
import oracle
import random_inputs
import samplers
from agreement import assert_agrees
from random_inputs import Dice
from runners import bits, read
from samplers import Chain, History, SamplerError, parse
from samplers.primitives import Call
from test_masks import Climb

INF = math.inf


@dataclass(frozen=True)
class Calling(samplers.Sampler):
    function: Callable
    window: int | None = 0

    def lower(self, vocabulary):
        return [Call(self.function, self.window)]

    def __str__(self):
        return "calling()"


SAME, HALF = Calling(lambda xp, x, _: x), Calling(lambda xp, x, _: x / 2)


def test_it_runs_in_its_place_and_only_for_its_rows(runner):
    bias = parse("logit_bias({0: 2})")
    chains = [bias | HALF, "top_k(1)", HALF | bias, None, HALF | HALF | bias, bias | HALF]
    assert runner.apply([[4, 8]] * 6, chains).tolist() == [
        *([3, 4], [-INF, 8], [4, 4]),
        *([4, 8], [3, 2], [3, 4]),
    ]


def test_one_that_changes_nothing_leaves_any_chain_as_the_oracle_has_it(typed_runner, tokenizer):
    dice = Dice(f"calls {typed_runner}")
    count = typed_runner.sized(24, 3)
    cases = [random_inputs.case(dice, 200, tokenizer, longest=3) for _ in range(count)]
    requests, rows = zip(*cases, strict=True)

    def with_a_call(request):
        chain, place = list(request.chain), dice.randrange(len(request.chain))
        return dataclasses.replace(request, chain=Chain(*chain[:place], SAME, *chain[place:]))

    logits = typed_runner.logits(rows)
    given = read(logits)
    results = read(typed_runner.batch_of(list(map(with_a_call, requests))).process(logits))
    for request, row, result in zip(requests, given, results, strict=True):
        assert_agrees(request, row, result, typed_runner.dtype)


def test_the_other_rows_keep_their_bits(typed_runner):
    rows = np.random.default_rng(0).normal(0, 3, (3, 99))
    rows[0, 5] = math.nan
    alone = typed_runner.batch("", "temperature(0.7)").process(typed_runner.logits(rows[:2]))
    beside = typed_runner.batch("", "temperature(0.7)", HALF).process(typed_runner.logits(rows))
    assert bits(beside[:2]) == bits(alone)


def test_each_xtc_keeps_its_random_stream(runner):
    first, second = parse("xtc(0.5, 0.3)"), parse("xtc(0.5, 0.1)")
    rows, seeds = [np.log([0.4, 0.32, 0.16, 0.12])] * 12, range(12)
    expected = [oracle.run(oracle.Request(first | second, seed=n), rows[0]) > -INF for n in seeds]
    result = runner.apply(rows, first | SAME | second, seeds=seeds)
    np.testing.assert_array_equal(result > -INF, expected)
    assert len(np.unique(expected, axis=0)) >= 3


def test_memory_and_draws_go_on_as_without_it(runner):
    row, chain = np.random.default_rng(0).normal(0, 2, 100), parse("mirostat(3, 0.9)")
    batch = runner.batch(
        chain, SAME | chain, "temperature(2)", SAME | parse("temperature(2)"), seed=1
    )
    for _ in range(runner.sized(20, 4)):
        tokens = batch.sample(runner.logits([row] * 4)).tolist()
        assert tokens[::2] == tokens[1::2]
        for key, token in enumerate(tokens):
            batch.extend(key, [token])


def test_a_mask_acts_before_it(runner):
    masked = np.array(runner.row(Climb(8), range(8), output=[3], end_tokens=[0]))
    assert (masked == -INF).any()
    spread = Calling(lambda xp, x, _: x + xp.sum(xp.astype(x > -INF, "float32")))
    result = runner.row(spread | Climb(8), range(8), output=[3], end_tokens=[0])
    assert result == (masked + (masked > -INF).sum()).tolist()


def shows_history(xp, x, history):
    """Writes the position and the three tokens into a row of four."""
    places = xp.arange(4)[None]
    tokens = xp.take(history.tokens, xp.clip(places - 1, 0, None) + 0 * history.position)
    return xp.astype(xp.where(places == 0, history.position, tokens), "float32")


def test_it_is_shown_the_last_tokens_and_the_position(runner):
    batch = runner.batch("", Calling(shows_history, 3), prompt=[7], output=[8])
    result = batch.process(runner.logits(np.zeros((3, 4))), [0, 1, 1], drafts=[[], [], [5, 6]])
    assert read(result).tolist() == [[0, 0, 0, 0], [1, 8, 7, -1], [3, 6, 5, 8]]
    tokens, column = runner.integers([[1, 1, 1], [9, 2, 3]], "int32"), runner.integers
    history = History(tokens, starts=column([0, 1]), prompt_ends=column([1, 3]))
    assert read(batch.process(runner.logits(np.zeros((2, 4))), history=history))[1].tolist() == [
        *(0, 3, 2, -1)
    ]


def test_without_a_window_it_is_shown_every_token(runner):
    total = Calling(lambda xp, x, h: x + xp.sum(xp.maximum(h.tokens, 0)), None)
    result = runner.apply([[0, 0]] * 3, total, prompts=[[1] * 5000, [1], []], outputs=[[1], [], []])
    assert result[:, 0].tolist() == [5001, 1, 0]


@pytest.mark.parametrize(
    ("function", "row", "expected"),
    [
        (lambda xp, x, _: xp.where(x > 0, x, 9.0), [1, -INF, 0], [1, -INF, 9]),
        (lambda xp, x, _: x - INF, [1, 2, 3], [1, 2, 3]),
        (lambda xp, x, _: xp.where(x > 2, math.nan, x), [1, 2, 3], [1, 2, -INF]),
        (lambda xp, x, _: xp.where(x > 2, INF, x), [1, 2, 3], [-INF, -INF, 0]),
        (lambda xp, x, _: x + 1, [math.nan, INF, 3], [-INF, 1, -INF]),
        (lambda xp, x, _: xp.where(x > 0, x, 9.0), [-INF] * 3, [-INF] * 3),
    ],
    ids=["revives", "empties", "gives NaN", "gives +inf", "is given +inf", "is given a dead row"],
)
def test_the_common_rules_hold_whatever_it_returns(runner, function, row, expected):
    assert runner.row(Calling(function), row) == expected


@pytest.mark.parametrize(
    "function",
    [lambda xp, x, _: 1 / 0, lambda *_: None, lambda xp, x, _: x[:, 1:], lambda xp, x, _: x > 3],
)
def test_one_that_fails_is_left_out_with_one_warning(runner, function):
    batch = runner.batch(Calling(function) | HALF, HALF)
    with pytest.warns(RuntimeWarning, match="failed.*, and is left out") as warnings:
        results = [read(batch.process(runner.logits([[2, 4]] * 2))).tolist() for _ in range(2)]
    assert results == [[[1, 2]] * 2] * 2
    assert sum("left out" in str(warning.message) for warning in warnings) == 1


def test_a_failure_names_its_line_and_spares_the_rows_that_did_not_cause_it(runner):
    def halves_unless_negative(xp, x, _):
        assert min(x[:, 0].tolist()) >= 0
        return x / 2

    line = halves_unless_negative.__code__.co_firstlineno + 1
    with pytest.warns(RuntimeWarning, match=f"failed at .*test_calls.py:{line}"):
        result = runner.apply([[2, 4], [-2, 4], [6, 4]], Calling(halves_unless_negative))
    assert result.tolist() == [[1, 2], [-2, 4], [3, 2]]


# On the rows [1, 3, 2] and [4, 0, 0], whose histories are [2] and [0, 1].
OPERATIONS = [
    ("xp.minimum(x, 2.0)", [[1, 2, 2], [2, 0, 0]]),
    ("xp.maximum(2, x)", [[2, 3, 2], [4, 2, 2]]),
    ("xp.clip(x, 0.5, xp.max(x) - 1)", [[1, 2, 2], [3, 0.5, 0.5]]),
    ("xp.clip(x, None, 1)", [[1, 1, 1], [1, 0, 0]]),
    ("xp.log(1) + xp.exp(0.0) + x", [[2, 4, 3], [5, 1, 1]]),
    ("xp.exp(0 * h.position)", [[1], [1]]),
    ("xp.where(x, 0.5, 7)", [[0.5] * 3, [0.5, 7, 7]]),
    ("xp.where(xp.max(x > 3), x, 0)", [[0, 0, 0], [4, 0, 0]]),
    ("xp.where(xp.where(x > 1, True, x < 1), 1, 0)", [[0, 1, 1], [1, 1, 1]]),
    ("xp.astype(xp.astype(x, 'bool'), 'float32')", [[1, 1, 1], [1, 0, 0]]),
    ("xp.argmax(x > 1)", [[1], [0]]),
    ("xp.sum(x > 1)", [[2], [1]]),
    ("xp.cumsum(x > 1)", [[0, 1, 2], [1, 1, 1]]),
    ("xp.sqrt(x * x) + xp.sqrt(4)", [[3, 5, 4], [6, 2, 2]]),
    ("xp.abs(x - 2) + xp.abs(-1)", [[2, 2, 1], [3, 3, 3]]),
    ("xp.abs(x > 1)", [[0, 1, 1], [1, 0, 0]]),
    ("xp.mean(3 * x)", [[6], [4]]),
    ("xp.mean(x[:, :2] > 1)", [[0.5], [0.5]]),
    ("xp.softmax(xp.where(x < 3, 1000.0, -math.inf))", [[0.5, 0, 0.5], [0, 0.5, 0.5]]),
    ("xp.sort(x)", [[1, 2, 3], [0, 0, 4]]),
    ("xp.sort(x > 1)", [[0, 1, 1], [0, 0, 1]]),
    ("xp.sort(2 - xp.arange(3))", [[0, 1, 2], [0, 1, 2]]),
    ("xp.largest(x, 5)", [[3, 2, 1], [4, 0, 0]]),
    ("xp.take(x, h.tokens)", [[2, 2, 2], [0, 4, 0]]),
    ("xp.take(x, xp.arange(1))", [[1], [4]]),
    ("xp.take(x, xp.arange(3)[None] * 9 - 9)", [[1, 1, 2], [4, 4, 0]]),
    ("xp.take(xp.arange(3) * 2, h.tokens)", [[4, 4, 4], [2, 0, 4]]),
]


@pytest.mark.parametrize(("expression", "expected"), OPERATIONS, ids=dict(OPERATIONS))
def test_an_operation_means_the_same_in_every_library(runner, expression, expected):
    function = eval(f"lambda xp, x, h: 0 * x + ({expression})")
    result = runner.apply([[1, 3, 2], [4, 0, 0]], Calling(function, 3), prompts=[[2], [0, 1]])
    assert result.tolist() == np.broadcast_to(expected, (2, 3)).tolist()


def test_a_step_on_a_device_does_not_wait():
    batch = samplers.Batch()
    batch.add(0, "top_k(2)")
    batch.add(1, parse("presence_penalty(1)") | Calling(shows_history, 3) | HALF, output=[1])
    batch.sample(device_watch.meta(2, 4))
    assert device_watch.watched(batch.sample, device_watch.meta(2, 4)).result.shape == (2,)


def test_its_limits():
    assert len(Chain(*[SAME] * 8)) == 8
    with pytest.raises(SamplerError, match="at most 8 stages"):
        Chain(*[SAME] * 9)
    assert len(Chain(Calling(print, 4096))) == 1
    for window in -1, 4097:
        with pytest.raises(SamplerError, match="window must be an integer from 0 to 4096"):
            Chain(Calling(print, window))
