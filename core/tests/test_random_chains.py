"""Every backend against the oracle, on seeded random input."""

import numpy as np
import pytest

import oracle
import random_inputs
from agreement import assert_agrees
from random_inputs import MAKERS, ROWS, WITHOUT_MEMORY, Dice
from runners import bits, read
from samplers import Chain, hooks, parse
from samplers.chain.registry import known_samplers


def check(runner, cases):
    """Run the cases as one mixed batch."""
    requests, rows = zip(*cases, strict=True)
    logits = runner.logits(rows)
    given = read(logits)
    results = read(runner.batch_of(requests).process(logits))
    for request, row, result in zip(requests, given, results, strict=True):
        assert_agrees(request, row, result, runner.dtype)


def test_the_built_in_backends_are_registered():
    assert {"array", "cpu"} <= set(hooks.backends())


def test_every_built_in_sampler_has_an_oracle_and_a_maker():
    known = known_samplers().items()
    built_in = {name for name, sampler in known if sampler.__module__.startswith("samplers.")}
    assert built_in == {*oracle.RULES, *oracle.CONDITIONS} - {"watermark"}  # which is a plugin
    assert built_in == {*MAKERS, *random_inputs.CONDITIONS}


@pytest.mark.parametrize("name", MAKERS)
def test_one_sampler_with_other_arguments_in_each_row(runner, tokenizer, name):
    dice, kinds = Dice(name), [kind for kind in ROWS if kind != "lowest"] * runner.sized(4, 1)
    for size in 9, 700:
        check(
            runner,
            [random_inputs.case(dice, size, tokenizer, k, names=[name], longest=1) for k in kinds],
        )


@pytest.mark.parametrize("kind", ROWS)
def test_each_kind_of_row(typed_runner, tokenizer, kind):
    dice = Dice(f"{kind} {typed_runner}")
    for size, rows in (30, typed_runner.sized(16, 3)), (3001, typed_runner.sized(8, 2)):
        check(typed_runner, [random_inputs.case(dice, size, tokenizer, kind) for _ in range(rows)])


@pytest.mark.parametrize("size", [1, 2, 3, 4, 15, 16, 17, 63, 64, 65, 127, 128, 129, 1023, 4097])
def test_small_vocabularies(typed_runner, tokenizer, size):
    dice, rows = Dice(f"{size} {typed_runner}"), typed_runner.sized(12, 2)
    check(typed_runner, [random_inputs.case(dice, size, tokenizer) for _ in range(rows)])


@pytest.mark.parametrize(("size", "rows"), [(50_257, 8), (151_936, 2), (262_144, 2)])
def test_large_vocabularies(typed_runner, tokenizer, size, rows):
    dice, rows = Dice(f"{size} {typed_runner}"), typed_runner.sized(rows, 1)
    check(typed_runner, [random_inputs.case(dice, size, tokenizer) for _ in range(rows)])


@pytest.mark.parametrize(
    "chain",
    [
        "top_k(200000)",
        "top_p(0.95)",
        "min_p(0.01)",
        "typical(0.9)",
        "tail_free(0.9999)",
        "xtc(1, 4e-6)",
        "top_a(1)",
        "top_n_sigma(5)",
        "epsilon(3e-6)",
        "eta(0.5)",
        "p_less()",
        "mirostat(9)",
        "adaptive_p(0.3)",
    ],
)
def test_no_cut_caps_its_candidates_on_the_largest_flat_row(runner, chain):
    row = np.random.default_rng(0).normal(0, 0.5, 262_144)
    check(runner, [(oracle.Request(parse(chain)), row)])


def test_long_chains_of_several_stages(runner, tokenizer):
    dice, rows = Dice(str(runner)), runner.sized(40, 10)
    check(runner, [random_inputs.case(dice, 500, tokenizer, longest=20) for _ in range(rows)])


@pytest.mark.parametrize("name", oracle.ODDS)
def test_a_sampler_with_memory_after_any_chain(typed_runner, tokenizer, name):
    dice, kinds = Dice(f"{name} {typed_runner}"), [kind for kind in ROWS if kind != "lowest"]
    for size in 17, 3001:
        cases = []
        for kind in kinds[:: typed_runner.sized(1, 2)]:
            chain = random_inputs.chain(dice, WITHOUT_MEMORY, longest=3) | MAKERS[name](dice)
            request = random_inputs.request(dice, size, tokenizer, chain)
            cases.append((request, random_inputs.row(dice, kind, size)))
        check(typed_runner, cases)


def test_dry_with_breakers_on_short_histories(runner, tokenizer):
    dice, cases = Dice(0), []
    for _ in range(runner.sized(300, 80)):
        chain = Chain(MAKERS["dry"](dice))
        cases.append((random_inputs.request(dice, 25, tokenizer, chain), np.zeros(25)))
    check(runner, cases)


def test_a_row_does_not_depend_on_its_neighbours(typed_runner, tokenizer):
    dice, count = Dice(1), typed_runner.sized(24, 6)
    cases = [random_inputs.case(dice, 300, tokenizer, longest=2) for _ in range(count)]
    requests, rows = zip(*cases, strict=True)
    batch = typed_runner.batch_of(requests)
    together = batch.process(typed_runner.logits(rows))
    for key, row in enumerate(rows):
        assert bits(batch.process(typed_runner.logits([row]), [key])) == bits(together[key])


VIEWS = {
    "padded rows": np.s_[:6, :129],
    "every other row": np.s_[::2, 3:132],
    "every other column": np.s_[:6, 1::2],
}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_a_strided_view_is_processed_in_place(typed_runner, tokenizer, view, transposed):
    dice, place = Dice(view), VIEWS[view]
    requests, rows = zip(*(random_inputs.case(dice, 129, tokenizer) for _ in range(6)), strict=True)
    whole = typed_runner.logits(np.full((258, 12) if transposed else (12, 258), 99))
    whole = whole.T if transposed else whole
    whole[place] = typed_runner.logits(rows)
    given, logits = read(whole[place]), whole[place]
    results = typed_runner.batch_of(requests).process(logits)
    assert (results is logits) == (typed_runner.library != "mlx")
    for request, row, result in zip(requests, given, read(results), strict=True):
        assert_agrees(request, row, result, typed_runner.dtype)
    whole[place] = 99
    assert (read(whole) == 99).all()
