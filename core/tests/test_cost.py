"""A server refuses the chains that would stall it, and a library call takes them all."""

import json

import numpy as np
import pytest

import oracle
import samplers
from samplers import SamplerError, toolkit
from samplers.toolkit.serving import Intake

FLAT_TAIL = "tail_free(0.9999999, min_keep=150000)"
COSTLY = {
    "tail_free": " | ".join(["temperature(1000)", *[FLAT_TAIL] * 63]),
    "no_repeat_ngram": " | ".join(["no_repeat_ngram(64)"] * 64),
    "dry": " | ".join(["dry(0.8, 1.01, breakers=[])"] * 64),
    "logit_bias": f"logit_bias({dict.fromkeys(range(20_000), 1)})",
}
EVERYTHING = (
    "repetition_penalty(1.1) | presence_penalty(0.1) | frequency_penalty(0.1) | dry(0.8) | "
    'top_k(40) | top_p(0.9) | min_p(0.05) | xtc(0.5, protect=["\\n"]) | temperature(1.2)'
)


def admit(text, **options):
    return Intake("min_p top_k top_p", **options).chain_for({"samplers": text}, {})


@pytest.mark.parametrize("name", COSTLY)
def test_a_server_refuses_a_costly_chain_and_names_the_cause(name):
    with pytest.raises(SamplerError, match=f"max_cost is 100. Most of that is {name}"):
        admit(COSTLY[name])
    assert toolkit.compile(COSTLY[name]).cost.points > 100
    assert admit(COSTLY[name], max_cost=None) == samplers.parse(COSTLY[name])
    assert np.isfinite(samplers.apply(np.zeros((1, 4), np.float32), COSTLY[name])).any()


def test_many_breakers_are_too_costly_to_prepare():
    breakers = json.dumps([" " * 60 + f"{n:04}" for n in range(256)])
    with pytest.raises(SamplerError, match="too costly to prepare"):
        admit(f"dry(0.8, breakers={breakers})")


def test_the_default_leaves_room_for_every_common_sampler_at_once():
    assert admit(EVERYTHING, max_cost=80) == samplers.parse(EVERYTHING)


def test_tail_free_costs_less_after_top_k():
    assert admit(f"{EVERYTHING} | tail_free(0.95, min_keep=2)")


def test_a_request_cannot_add_presets_together_for_free():
    presets = {str(n): f"tail_free(0.9{n})" for n in range(1, 6)}
    with pytest.raises(SamplerError, match="too costly"):
        admit(" | ".join(presets), presets=presets)


def test_a_window_lowers_the_cost():
    assert len(admit(" | ".join(["dry(0.8, window=1024, breakers=[])"] * 64))) == 64


def test_max_cost_is_the_bound():
    points = toolkit.compile(COSTLY["dry"]).cost.points
    assert admit(COSTLY["dry"], max_cost=points)
    with pytest.raises(SamplerError, match="too costly to run"):
        admit(COSTLY["dry"], max_cost=points - 1)


def test_end_tokens_count():
    intake = Intake("min_p top_k top_p")
    charged = intake.admit({"samplers": " | ".join(["min_length(99)"] * 8)}, {}).charged
    intake.policy.check_cost(charged, range(128))
    with pytest.raises(SamplerError, match="Most of that is min_length"):
        intake.policy.check_cost(charged, range(46_000))


def test_a_preset_is_free_but_only_once():
    presets = {"slow": " | ".join([FLAT_TAIL] * 3)}
    assert len(admit("slow", presets=presets)) == 3
    with pytest.raises(SamplerError, match="too costly"):
        admit("slow | slow", presets=presets)


@pytest.mark.parametrize("max_cost", [0, -1, "100", True, float("nan")])
def test_a_bad_max_cost_is_refused(max_cost):
    with pytest.raises(SamplerError, match="max_cost must be a positive number"):
        admit("min_p(0.1)", max_cost=max_cost)


def test_min_length_with_thousands_of_end_tokens(runner):
    row = runner.row("min_length(2) | min_length(9)", np.zeros(3000), end_tokens=range(2, 3000))
    assert row == [0, 0] + [-np.inf] * 2998


def histories():
    rng = np.random.default_rng(0)
    yield from (([7] * run + [8]) * 9 + [7] * (run + 1) for run in (1, 15, 16, 62, 63, 64, 65))
    yield from (rng.integers(7, 9, 700).tolist() for _ in range(3))
    fibonacci = [7], [7, 8]
    for _ in range(12):
        fibonacci = fibonacci[1], fibonacci[1] + fibonacci[0]
    yield fibonacci[1]
    yield np.column_stack([rng.permutation(400), np.full(400, 7)]).ravel().tolist()
    ending = rng.integers(7, 9, 70).tolist()
    yield [t for n in range(1, 70) for t in (*ending[-n:], 100 + n)] + ending


@pytest.mark.parametrize(
    "chain", ["dry(0.8, 1.01, 1, breakers=[[101]])", "no_repeat_ngram(9)", "frequency_penalty(0.5)"]
)
def test_histories_that_are_nearly_all_repeats(runner, chain):
    for output in histories():
        want = oracle.run(oracle.Request(samplers.parse(chain), output=output), np.zeros(400))
        np.testing.assert_allclose(runner.row(chain, np.zeros(400), output=output), want, rtol=1e-5)


@pytest.mark.parametrize(
    ("step", "count"), [("no_repeat_ngram(1)", 6), ("repetition_penalty(1.1, window=37000)", 29)]
)
def test_chains_that_were_timed_at_over_100_usual_rows_are_refused(step, count):
    with pytest.raises(SamplerError, match="too costly to run"):
        admit(" | ".join([step] * count))
