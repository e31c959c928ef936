"""Samplers and chains are values."""

import copy
import dataclasses
import enum
import pickle

import numpy as np
import pydantic
import pytest

import random_inputs
import samplers
from random_inputs import Dice
from samplers import (
    AdaptiveP,
    Ban,
    Chain,
    Dry,
    LogitBias,
    MinP,
    Mirostat,
    PresencePenalty,
    SamplerError,
    Temperature,
    TopK,
    TopP,
    Xtc,
    parse,
)

A, B, C = TopK(5), MinP(0.1), Temperature(2)


def test_joining_keeps_the_order_and_flattens():
    for chain in A | B | C, A | (B | C), Chain(A | B, Chain(), C), Chain() | A | B | C:
        assert list(chain) == [A, B, C]


def test_joining_leaves_its_operands_alone():
    chain = longer = A | B
    longer |= C
    assert (list(chain), list(longer)) == ([A, B], [A, B, C])


EQUAL = [
    (Temperature(2), Temperature(t=2.0)),
    (Temperature(0.0), Temperature(-0.0)),
    (Temperature(0.5), Temperature(np.float32(0.5))),
    (TopK(5), TopK(np.int64(5))),
    (Dry(1), Dry(1, 1.75, breakers=["\n", ":", '"', "*"])),
    (Dry(1, breakers=[[1, 2]]), Dry(1, breakers=((1, 2),))),
    (LogitBias({"a": 1, 7: 2, 3: 0.5}), LogitBias({3: 0.5, np.int64(7): 2.0, "a": 1})),
    (Ban(["a", [1, 2]]), Ban(("a", (1, 2)))),
    (Mirostat(), Mirostat(5, 0.1)),
    (AdaptiveP(0.5), AdaptiveP(0.5, 0.9)),
]


@pytest.mark.parametrize(("first", "second"), EQUAL)
def test_equal_arguments_give_one_value(first, second):
    assert len({first, second}) == len({Chain(first), Chain(second)}) == 1


def test_other_samplers_arguments_or_orders_give_other_values():
    chains = [A | B, B | A, A | TopP(0.1), A | MinP(0.1, 2), Chain(A), A | A, Chain()]
    for chain in chains:
        assert chains.count(chain) == 1


def test_arguments_are_frozen():
    breakers = [[1, 2]]
    sampler = Dry(1, breakers=breakers)
    breakers[0].append(3)
    assert sampler.breakers == ((1, 2),)
    with pytest.raises(dataclasses.FrozenInstanceError):
        sampler.base = 2
    with pytest.raises(AttributeError):
        Chain(sampler).greedy = True


def test_biases_are_sorted_pairs():
    assert LogitBias({7: 1, 3: -2}).biases == ((3, -2), (7, 1))


def test_chains_survive_pickle_and_deepcopy():
    dice = Dice(0)
    for chain in Chain(), *(random_inputs.chain(dice) for _ in range(50)):
        for twin in pickle.loads(pickle.dumps(chain)), copy.deepcopy(chain):
            assert (twin, hash(twin), str(twin)) == (chain, hash(chain), str(chain))


@pytest.mark.parametrize(
    ("text", "greedy"),
    [
        ("", False),
        ("temperature(0)", True),
        ("temperature(9e-6) | top_k(5)", True),
        ("temperature(1e-5)", False),
        ("top_k(1)", False),
        ("dynamic_temperature(0, 0)", False),
    ],
)
def test_greedy(text, greedy):
    assert parse(text).greedy is greedy


@pytest.mark.parametrize(
    ("text", "has_memory"),
    [
        ("", False),
        ("dry(1) | xtc(0.5)", False),
        ("mirostat()", True),
        ("min_p(0.1) | adaptive_p(0.3)", True),
        ("adaptive_p(0)", False),
    ],
)
def test_has_memory(text, has_memory):
    assert parse(text).has_memory is has_memory


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Chain("top_k(1)"), "samplers.parse"),
        (lambda: Chain([A, B]), "made of samplers"),
        (lambda: A | 5, "made of samplers"),
        (lambda: MinP(float("nan")), "min_p: p must be a number from 0 to 1"),
        (lambda: TopK(10**5000), "top_k: k must be"),
        (lambda: Temperature(10**5000), "temperature: t must be"),
        (lambda: Dry(1, breakers="abc"), "dry: breakers must be"),
        (lambda: Chain(*[A] * 64) | A, "at most 64 samplers"),
        (lambda: Chain(*[PresencePenalty(1) | A] * 9), "at most 8 stages"),
        (lambda: Dry(1, breakers=["a"] * 256) | Dry(1), "at most 256 breakers"),
        (lambda: Chain(Xtc(1, protect=range(50_000))), "bytes of text"),
        (lambda: Ban(["a"] * 1024) | LogitBias({"b": 1}), "at most 1,?024"),
        (lambda: Ban("abc"), "ban: phrases must be"),
        (lambda: LogitBias({1: float("-inf")}), "logit_bias: biases must be"),
        (lambda: Mirostat() | A, "top_k: it cannot follow mirostat"),
        (lambda: Chain(A, AdaptiveP(0.5), C), "temperature: it cannot follow adaptive_p"),
        (lambda: Mirostat() | Ban([[1]]), "ban: it cannot follow mirostat"),
        (lambda: Mirostat() | Mirostat(), "only one"),
        (lambda: AdaptiveP(0.5) | Mirostat(), "only one"),
    ],
)
def test_python_is_held_to_the_same_limits_as_text(build, message):
    with pytest.raises(SamplerError, match=message):
        build()


@pytest.mark.parametrize(
    ("name", "text"),
    [("XTCPlus", "xtc_plus"), ("TopKL", "top_kl"), ("TopNSigma", "top_n_sigma"), ("V2P", "v2_p")],
)
def test_a_text_name_keeps_an_acronym_whole(name, text):
    assert type(name, (samplers.Sampler,), {}).text_name == text


def test_a_sampler_without_pydantics_decorator_is_told_of_it():
    @dataclasses.dataclass(frozen=True)
    class Plain(samplers.MinP):
        other: int = 0

    with pytest.raises(SamplerError, match="Plain must be decorated with pydantic"):
        Plain(0.1)


def test_an_argument_that_text_cannot_spell_is_refused():
    side = enum.Enum("Side", "LEFT")

    @pydantic.dataclasses.dataclass(frozen=True)
    class Sided(samplers.Sampler):
        which: side

        def lower(self, vocabulary):
            return []

    with pytest.raises(SamplerError, match="cannot spell the argument"):
        samplers.Chain(Sided(side.LEFT))
