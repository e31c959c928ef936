"""Random numbers in array functions, and array functions under `logprobs`."""

import hashlib
import itertools
import struct

import numpy as np
import pytest
import torch

import device_watch
import samplers
from samplers import Position, SamplerError, When, parse
from test_calls import SAME, Calling

NOISE = Calling(lambda xp, x, _: x + xp.uniform(x.shape[1]))


def mix(word):
    word %= 2**32
    word = (word ^ word >> 16) * 0x7FEB352D % 2**32
    word = (word ^ word >> 15) * 0x846CA68B % 2**32
    return word ^ word >> 16


def expected_numbers(seed, position, size, call=0, request=0):
    """Works the numbers out in Python's integers."""
    key = struct.unpack("<II", hashlib.sha256(seed.to_bytes(8, "little")).digest()[:8])
    a = mix(key[0] + position)
    b = mix(key[1] + a)
    for counter in 2 * call - 2**30, 2 * request:
        a, b = mix(mix(a + counter) + b), mix(mix(a + counter + 1) + b)
    return [((mix(mix(a + counter) + b) >> 1) + 0.5) / 2**31 for counter in range(size)]


def second_request(xp, x, _):
    xp.uniform(1)
    return x + xp.uniform(x.shape[1])


def test_the_numbers_follow_from_the_seed_and_the_position_in_every_library(runner):
    chains = [NOISE, NOISE, NOISE, SAME | NOISE, Calling(second_request)]
    outputs, seeds = [[], [], [1, 2], [], []], [7, 8, 7, 7, 7]
    result = runner.apply(np.zeros((5, 9)), chains, outputs=outputs, seeds=seeds)
    expected = [
        *(expected_numbers(7, 0, 9), expected_numbers(8, 0, 9), expected_numbers(7, 2, 9)),
        *(expected_numbers(7, 0, 9, call=1), expected_numbers(7, 0, 9, request=1)),
    ]
    np.testing.assert_allclose(result, expected, atol=1e-6)


def test_rows_positions_requests_and_calls_have_unrelated_uniform_numbers():
    chains = [NOISE] * 3 + [SAME | NOISE, Calling(second_request)]
    chains.append(SAME | When(Position(0), SAME | NOISE))
    outputs, seeds = [[], [], [1], [], [], []], [0, 1, 0, 0, 0, 0]
    rows = samplers.apply(np.zeros((6, 10_000), np.float32), chains, outputs=outputs, seeds=seeds)
    assert abs(np.sort(rows) - np.linspace(0, 1, 10_000)).max() < 0.025
    assert abs(np.corrcoef(rows) - np.eye(6)).max() < 0.05
    for one, other in itertools.combinations(rows, 2):  # nor is one a shifted copy of another
        assert len(np.intersect1d(one, other)) < 50


@pytest.mark.parametrize("rest", ["", "xtc(0.5, 0.1)"])
def test_they_say_nothing_about_the_draw_or_xtcs_coin(rest):
    seen = []

    def spy(xp, x, _):
        seen.append(xp.uniform(2))
        return x

    def tokens_under(chain):
        batch = samplers.Batch()
        for seed in range(1000):
            batch.add(seed, chain, seed=seed)
        return batch.sample(np.log(np.array([[0.6, 0.4]] * 1000, np.float32)))

    tokens = tokens_under(Calling(spy) | parse(rest))
    assert tokens.tolist() == tokens_under(rest).tolist()
    assert abs(np.corrcoef([tokens, *np.concatenate(seen).T]) - np.eye(3)).max() < 0.12


def only_alone(xp, x, _):
    noise = xp.uniform(x.shape[1])
    assert len(x) == 1
    return 2 * x + noise


def test_a_row_that_is_tried_alone_gets_the_same_numbers(runner):
    result = runner.apply(np.zeros((2, 4)), Calling(only_alone), seeds=[3, 4])
    np.testing.assert_allclose(result, [expected_numbers(n, 0, 4) for n in (3, 4)], atol=1e-6)


@pytest.mark.parametrize("size", [-1, (2, 3), 2.0])
def test_a_size_that_is_no_count_is_named(size):
    with pytest.warns(RuntimeWarning, match="uniform takes how many numbers each row needs"):
        samplers.apply(np.zeros((1, 3)), Calling(lambda xp, x, _: x + xp.uniform(size)))


def test_asking_for_them_on_a_device_does_not_wait():
    batch = samplers.Batch()
    batch.add(0, NOISE, output=[1])
    batch.sample(device_watch.meta(1, 4))
    assert device_watch.watched(batch.sample, device_watch.meta(1, 4)).result.shape == (1,)


def test_logprobs_needs_a_seed_only_if_the_function_asks_for_numbers():
    logits = np.zeros((1, 2, 4), np.float32)
    np.testing.assert_allclose(samplers.logprobs(logits, SAME, outputs=[[1, 2]]), -np.log(4), 1e-6)
    with pytest.raises(SamplerError, match=r"calling is random.*Pass seeds="):
        samplers.logprobs(logits, NOISE, outputs=[[1, 2]])


def test_logprobs_repeats_the_numbers():
    result = samplers.logprobs(np.zeros((1, 2, 4)), SAME | NOISE, outputs=[[1, 2]], seeds=[5])
    rows = torch.tensor([expected_numbers(5, step, 4, call=1) for step in (0, 1)]).log_softmax(1)
    np.testing.assert_allclose(result[0], [rows[0, 1], rows[1, 2]], atol=1e-6)


def every_new_operation(xp, x, _):
    return xp.softmax(x) + xp.sort(x) * xp.mean(x) + xp.sqrt(xp.abs(x)) * xp.uniform(x.shape[1])


def test_gradients_pass_through_a_function():
    logits = torch.tensor(np.random.default_rng(0).normal(size=(1, 3, 5)), requires_grad=True)

    def score(logits):
        return samplers.logprobs(
            logits, Calling(every_new_operation), outputs=[[1, 2, 1]], seeds=[5]
        )

    assert torch.autograd.gradcheck(score, logits)
