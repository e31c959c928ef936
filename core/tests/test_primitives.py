"""What a plugin can ask of the primitives, and no built-in sampler does."""

from math import inf, log, nan

import numpy as np
import pytest
from pydantic.dataclasses import dataclass

import oracle
from runners import ln
from samplers import Batch, Sampler, SamplerError, Temperature, TopK, primitives


@dataclass(frozen=True)
class Above(Sampler):
    offset: float = 0
    best: float = 0
    entropy: float = 0
    deviation: float = 0
    collision: float = 0
    min_keep: int = 1

    def lower(self, vocabulary):
        return [primitives.Floor(**vars(self))]


@dataclass(frozen=True)
class NotAtFirst(Sampler):
    def lower(self, vocabulary):
        return [primitives.Ban(((0, 1),), until=2)]


@pytest.mark.parametrize(("output", "kept"), [([], [0, 1]), ([0], [0]), ([0, 0], [0, 1])])
def test_a_phrase_banned_for_a_while(runner, output, kept):
    assert runner.kept(NotAtFirst(), [1, 2], output=output) == kept


def test_floor_with_min_keep(runner):
    assert runner.kept(Above(log(0.9), min_keep=3), ln([0.15, 0.5, 0.05, 0.3])) == [0, 1, 3]


@pytest.mark.parametrize("size", [7, 129, 20_000])
def test_floor_with_random_weights_after_a_cut_and_a_temperature(runner, size):
    rng, count = np.random.default_rng(size), runner.sized(24, 6)
    rows = rng.normal(3, 2, (count, size)).astype(np.float32)
    weights = rng.uniform([-2, 0, -1, -1, 0], [0, 1, 0, 0, 1], (count, 5)) * (
        rng.random((count, 5)) < 0.6
    )
    before = TopK(size - 2) | Temperature(1.5)
    results = runner.apply(rows, [before | Above(*w) for w in weights])
    for row, w, result in zip(rows, weights, results, strict=True):
        x = oracle.run(oracle.Request(before), row)
        log_p, p = oracle.log_softmax(x), oracle.softmax(x)
        floor = w @ [1, log_p.max(), oracle.entropy(x), x[x > -inf].std(), log(p @ p)]
        kept = oracle.live(result)
        assert kept[(log_p >= floor + 1e-5) | (x == x.max())].all()
        assert not kept[(log_p < floor - 1e-5) & (x < x.max())].any()


@pytest.mark.parametrize(
    "step",
    [
        primitives.Ban([5, 6]),
        primitives.Ban([[]]),
        primitives.Ban([[-1]]),
        primitives.Bias({1, 2}, [1.0, 1.0]),
        primitives.Bias([1.0], [1.0]),
        primitives.Bias([1, 2], [1.0]),
        primitives.Bias([1], [-inf]),
        primitives.Ceiling(1, -0.1),
        primitives.KeepBest(2**70),
        primitives.KeepBest(1.5),
        primitives.PenalizeRepeats([]),
        primitives.Scale(nan),
        primitives.Scale(0),
        primitives.KeepBest(0),
        primitives.Bias([1, 1], [1.0, 2.0]),
        primitives.PenalizeRepeats([0, 1], [([1], 3)]),
        primitives.PenalizeRepeats([0, 1], [([1], "\n")]),
        primitives.PenalizeSeen(once=1, output_only="yes"),
        primitives.PenalizeSeen(divisor=0),
        primitives.Floor(cap=nan),
        "top_k",
    ],
    ids=repr,
)
def test_a_plugins_mistake_is_refused_by_add(step):
    @dataclass(frozen=True)
    class Mistaken(Sampler):
        def lower(self, vocabulary):
            return [step]

    cause = "lower" if isinstance(step, str) else rf"{type(step).__name__}\.\w+"
    with pytest.raises(SamplerError, match=f"mistaken: {cause} must"):
        Batch().add(0, Mistaken())
