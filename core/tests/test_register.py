"""`register`: text names for samplers that come from no package."""

import dataclasses

import numpy as np
import pytest
from pydantic.dataclasses import dataclass

import samplers
from samplers import Sampler, SamplerError, parse, register
from samplers.chain import parser, registry
from samplers.chain.cache import BoundedCache
from samplers.primitives import Age, Bias


@pytest.fixture(autouse=True)
def forgets_what_is_registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(parser, "_parsed", BoundedCache(2**20))
    yield
    registry.known_samplers.cache_clear()


def run_cell(token, name="boost"):
    @register
    @dataclass(frozen=True)
    class Boost(Sampler):
        text_name = name
        amount: float

        def lower(self, vocabulary):
            return [Bias([token], [self.amount])]

    return Boost


def row_under(text):
    return samplers.apply(np.zeros((1, 3), np.float32), text)[0].tolist()


def test_a_name_works_once_it_is_registered():
    with pytest.raises(SamplerError, match="Unknown sampler 'boost'"):
        parse("boost(2)")
    boost = run_cell(1)
    assert list(parse("boost(2)")) == [boost(2)]
    assert row_under("boost(2) | temperature(0.5)") == [0, 4, 0]


@pytest.mark.parametrize("text", ["boost(2)", "when(position(0), boost(2))"])
def test_running_a_cell_again_replaces_the_class(text):
    old = run_cell(0)
    assert row_under(text) == [2, 0, 0]
    run_cell(2)
    assert row_under(text) == [0, 0, 2]
    assert row_under(old(2)) == [2, 0, 0]
    register(old)
    assert row_under(text) == [2, 0, 0]


def test_a_condition_can_be_registered():
    @register
    @dataclass(frozen=True)
    class Late(samplers.Condition):
        def lower(self, vocabulary):
            return [Age(least=1)]

    text, logits = "when(late(), logit_bias({0: 1}))", np.zeros((2, 2), np.float32)
    assert samplers.apply(logits, text, outputs=[[], [1]]).tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("name", "owner"), [("min_p", "samplers.rules.floors.MinP"), ("regex", "samplers_grammars")]
)
def test_the_name_of_a_built_in_or_a_plugins_sampler_is_refused(name, owner):
    holder = registry.known_samplers()[name]
    assert register(holder) is holder  # which must not open the name to others
    with pytest.raises(SamplerError, match=f"'{name}' is taken by {owner}.*set its text_name"):
        run_cell(0, name)
    assert registry.known_samplers()[name] is holder


@dataclasses.dataclass(frozen=True)
class Unchecked(Sampler):
    def lower(self, vocabulary):
        return []


@dataclass(frozen=True)
class Unfinished(Sampler): ...


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (samplers.MinP(0.1), "takes a subclass of samplers.Sampler"),
        (int, "takes a subclass of samplers.Sampler"),
        (Unchecked, "must be decorated with pydantic"),
        (Unfinished, "must define lower"),
    ],
)
def test_what_is_no_sampler_class_is_refused(given, message):
    with pytest.raises(SamplerError, match=message):
        register(given)


def test_a_name_that_text_cannot_spell_is_refused():
    with pytest.raises(SamplerError, match="text_name must be an ASCII identifier; got 'a-b'"):
        run_cell(0, "a-b")
