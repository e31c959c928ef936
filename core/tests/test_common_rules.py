"""What holds for every sampler: odd logits, odd ids, extreme arguments and degenerate shapes."""

from math import inf, nan

import numpy as np
import pytest

import random_inputs
import samplers
from agreement import FORMATS, assert_agrees
from random_inputs import MAKERS, WITHOUT_MEMORY, Dice
from runners import bits, read
from samplers import NoLiveTokenError, SamplerError, parse
from samplers.arrays import dtype_name

OFF = (
    "repetition_penalty(1) | frequency_penalty(0) | presence_penalty(0) | dry(0)"
    " | no_repeat_ngram(0) | top_k(0) | tail_free(1) | typical(1) | top_p(1) | min_p(0) | xtc(0)"
    " | temperature(1) | dynamic_temperature(1, 1) | quadratic_smoothing(0)"
    " | logit_bias({}) | ban([]) | min_length(0) | top_a(0) | top_n_sigma(0) | epsilon(0) | eta(0)"
    " | top_h(1) | adaptive_p(0)"
)
EDITS = [
    "repetition_penalty(2)",
    "frequency_penalty(-1)",
    "dry(1, breakers=[])",
    "no_repeat_ngram(2)",
]
LISTS = ["logit_bias({0: 1, 2: -1})", "ban([[0], [0, 1]])"]
OTHERS = [
    *["top_k(2)", "top_p(0.9)", "min_p(0.1, 3)", "typical(0.5)", "tail_free(0.5)", "xtc(1)"],
    *["temperature(0)", "temperature(2)", "dynamic_temperature(0, 2)", "quadratic_smoothing(1)"],
    *["top_a(0.5)", "top_n_sigma(1)", "epsilon(0.1)", "eta(0.3)", "p_less()", "top_h(0.9)"],
]
WITH_MEMORY = ["mirostat()", "adaptive_p(0.3)"]
ACTIVE = EDITS + LISTS + OTHERS + WITH_MEMORY


def test_a_row_without_an_active_sampler_comes_back_bit_for_bit(typed_runner):
    logits = typed_runner.logits([[nan, -nan, inf, -inf, -0.0, 1e-42, 6e-8, 1.1]] * 4)
    before = bits(logits[:3])
    typed_runner.batch("", None, OFF, "top_k(1)", output=[0, 4, 7]).process(logits)
    assert bits(logits[:3]) == before


def test_logits_that_a_rule_does_not_name_keep_their_bits(typed_runner):
    logits = typed_runner.logits([[-0.0, 1e-42, 6e-8, 1.1, 3, -9]] * 2)
    before = bits(logits[:, :4])
    typed_runner.batch("repetition_penalty(2)", "top_k(5) | min_p(0.001)", output=[4]).process(
        logits
    )
    assert bits(logits[:, :4]) == before


def test_zeros_of_both_signs_tie(typed_runner):
    for chain in "top_k(1)", "top_p(0.1)", "typical(0.1)", "temperature(0)":
        assert typed_runner.kept(chain, [-0.0, -9, 0.0]) == [0, 2]


def test_half_precision_is_rounded_once(runner):
    """256 + 1 is not a bfloat16, nor 2048 + 1 a float16; 258 and 2050 are."""
    chain = "presence_penalty(-1) | top_k(1) | presence_penalty(-1)"
    for dtype, logit in ("bfloat16", 256), ("float16", 2048):
        result = runner.using("torch", dtype).row(chain, [logit, logit], output=[0])
        assert result == [logit + 2, -inf]


# NaN and infinities


@pytest.mark.parametrize("chain", OTHERS + WITH_MEMORY)
def test_nan_counts_as_dropped(typed_runner, chain):
    expected = typed_runner.row(chain, [-inf, 1, 3, -inf, 2, 0, -inf])
    assert typed_runner.row(chain, [nan, 1, 3, -nan, 2, 0, nan]) == expected


@pytest.mark.parametrize("chain", OTHERS)
def test_infinite_logits_share_all_the_mass(typed_runner, chain):
    assert typed_runner.row(chain, [inf, 9, nan, inf, -inf]) == [0, -inf, -inf, 0, -inf]


def test_the_chain_runs_as_usual_after_an_infinite_logit(typed_runner, tokenizer):
    dice = Dice(0)
    for size in [9, 130, 2000] * typed_runner.sized(6, 2):
        chain = random_inputs.chain(dice, WITHOUT_MEMORY) | samplers.TopK(5)
        request = random_inputs.request(dice, size, tokenizer, chain)
        row = random_inputs.row(dice, "nan", size)
        row[[*dice.ids(4), dice.randrange(size)]] = inf
        result = typed_runner.batch_of([request]).process(typed_runner.logits([row]))
        assert_agrees(request, row, read(result)[0], typed_runner.dtype)


@pytest.mark.parametrize("chain", ["", *EDITS[:3], *LISTS, *WITH_MEMORY])
def test_a_draw_applies_the_entry_rule_that_edits_may_skip(typed_runner, chain):
    batch = typed_runner.batch(chain, chain, output=[0, 0, 0])
    rows = [[nan, -inf, -50, nan], [1e4, inf, nan, 1e4]]
    assert batch.sample(typed_runner.logits(rows)).tolist() == [2, 1]
    assert batch.draw(batch.process(typed_runner.logits(rows))).tolist() == [2, 1]


def test_a_dead_row_is_returned_as_it_is(typed_runner):
    for row in [-inf] * 3, [nan] * 3, [nan, -inf, nan]:
        logits = typed_runner.logits([row] * len(ACTIVE))
        before = bits(logits)
        assert bits(typed_runner.batch(*ACTIVE, output=[0, 1, 0, 1, 0]).process(logits)) == before


def test_a_dead_row_does_not_disturb_the_others(runner):
    result = runner.apply([[1, 2], [-inf, -inf], [4, 3]], "top_p(0.1)")
    assert result.tolist() == [[-inf, 2], [-inf, -inf], [4, -inf]]


@pytest.mark.parametrize(
    "chain", ["", "repetition_penalty(2)", "top_p(0.5)", "temperature(0)", *WITH_MEMORY]
)
@pytest.mark.parametrize("method", ["draw", "sample"])
def test_drawing_from_a_dead_row_is_a_typed_error(runner, method, chain):
    call = getattr(runner.batch(chain, chain, output=[0]), method)
    logits = runner.logits([[0, 1], [nan, -inf]])
    if runner.on_host:
        with pytest.raises(NoLiveTokenError, match="Row 1"):
            call(logits)
    else:  # to raise, the host would have to wait
        assert call(logits).tolist() in ([0, -1], [1, -1])
    assert issubclass(NoLiveTokenError, SamplerError)


# A row is never emptied

BANS = [
    ("no_repeat_ngram(1)", [1, 2, 3], [0, 1, 2], [1, 2, 3]),
    ("no_repeat_ngram(1)", [1, 2, -inf], [0, 1], [1, 2, -inf]),
    ("top_k(2) | no_repeat_ngram(1)", [1, 2, 3], [1, 2], [-inf, 2, 3]),
    # Each ban is judged alone: the first drops token 2, the second would drop the rest.
    ("no_repeat_ngram(1, window=1) | no_repeat_ngram(1)", [1, 2, 3], [0, 1, 2], [1, 2, -inf]),
    ("no_repeat_ngram(1) | no_repeat_ngram(1, window=1)", [1, 2, 3], [0, 1, 2], [1, 2, -inf]),
]


@pytest.mark.parametrize(("chain", "row", "output", "expected"), BANS)
def test_a_ban_that_would_empty_the_row_is_skipped(typed_runner, chain, row, output, expected):
    assert typed_runner.row(chain, row, output=output) == expected


def test_nan_does_not_count_as_the_token_that_a_ban_leaves(typed_runner):
    batch = typed_runner.batch("no_repeat_ngram(1)", output=[1])
    assert batch.draw(batch.process(typed_runner.logits([[nan, 2, nan]]))).tolist() == [1]


def test_a_reward_does_not_bring_a_token_back(runner):
    chain = "top_k(1) | frequency_penalty(-1e300) | repetition_penalty(1e-300) | min_p(0.5, 3)"
    assert runner.row(chain, [5, 1, -inf], output=[1, 2]) == [5, -inf, -inf]


# Overflow

EXTREME = [
    *(f"repetition_penalty({v})" for v in ("5e-324", "1e-38", "1e38", "1e308")),
    *(
        f"{name}_penalty({v})"
        for name in ("frequency", "presence")
        for v in ("1e308", "-1e308", "-3e38")
    ),
    *(f"dry({v}, breakers=[])" for v in ("1e308, 1e308", "5e-324, 1e308", "5e-324, 1")),
    *(f"temperature({v})" for v in ("5e-324", "1e-5", "0.5", "1e38", "1e308")),
    *(
        f"dynamic_temperature({v})"
        for v in ("0, 1e308", "1e-5, 1e-5", "1e308, 1e308", "0, 1, 1e308", "0, 1, 5e-324")
    ),
    *(f"quadratic_smoothing({v})" for v in ("1e308", "1e308, 3", "1e308, 2", "5e-324, 2", "1")),
    *(
        f"{name}({v})"
        for name in ("top_p", "min_p", "typical", "tail_free")
        for v in ("5e-324", "0.5", "0.9999999999999999", "0.5, 2147483647")
    ),
    *["xtc(1, 5e-324)", "xtc(5e-324, 0)", "xtc(1, 0, 2147483647)", "top_k(2147483647)", "top_k(2)"],
    *(
        f"{name}({v})"
        for name in ("top_a", "epsilon", "eta", "top_h")
        for v in ("5e-324", "0.9999999999999999")
    ),
    *["top_n_sigma(5e-324)", "top_n_sigma(1)", "top_n_sigma(1e308)", "p_less()"],
    *["logit_bias({0: 1e308, 1: -1e308, 4: 1e308})", "ban([[0], [1], [2], [3], [5]])"],
]
EXTREME_WITH_MEMORY = [
    *(f"mirostat({v})" for v in ("0, 0", "0, 1", "5e-324", "3e38, 1", "1e308, 0", "1e308, 1")),
    *(f"adaptive_p({v})" for v in ("5e-324", "1, 0", "1, 0.99")),
]


def extreme_rows(dtype):
    big = FORMATS[dtype].largest
    return [
        [3, -2, 0, 1, -inf, 0.5],
        [big, -big, 0, big / 2, nan, 1],
        [big] * 6,
        [-big] * 6,
        [-big, -big / 2, -inf, -big, -inf, -inf],
        [1e-42, -1e-42, 0, 6e-8, 0, -1e-38],
    ]


def assert_sane(runner, chains):
    """Each row keeps a live token, and gains no NaN, no `+inf` and no dropped token."""
    batch = runner.batch(*chains, output=[0, 1, 3, 4, 0, 1, 2, 5, 0, 1], seed=0)
    step = runner.sized(1, 3)
    for number, row in enumerate(extreme_rows(runner.dtype), list(FORMATS).index(runner.dtype)):
        keys, dropped = range(number % step, len(chains), step), ~(np.array(row) > -inf)
        results = read(batch.process(runner.logits([row] * len(keys)), keys))
        tokens = batch.sample(runner.logits([row] * len(keys)), keys).tolist()
        for key, result, token in zip(keys, results, tokens, strict=True):
            chain = chains[key]
            if parse(chain).has_memory:
                batch.extend(key, [token])
            case = f"{chain} on {row} gave {result}"
            assert (result[~dropped] < inf).all(), case
            assert not (result[dropped] > -inf).any(), case
            assert result[token] > -inf, case


def test_extreme_arguments_saturate(typed_runner):
    assert_sane(typed_runner, EXTREME + EXTREME_WITH_MEMORY)


def test_chains_of_extreme_arguments_saturate(typed_runner):
    dice, count = Dice(0), typed_runner.sized(50, 6)
    chains = [" | ".join(dice.choices(EXTREME, k=dice.randint(2, 5))) for _ in range(count)]
    chains += [f"{dice.choice(chains[:count])} | {last}" for last in EXTREME_WITH_MEMORY]
    chains += [" | ".join([f"temperature({t})"] * 63 + ["top_p(0.5)"]) for t in ("1e-5", "1e308")]
    assert_sane(typed_runner, chains)


@pytest.mark.parametrize(
    ("chain", "row", "expected"),
    [
        ("temperature(0.5)", [40_000, 39_968, 32], [0, -64, -inf]),
        ("temperature(0.5)", [-40_000, -40_032], [0, -64]),
        ("temperature(0.5)", [30_000, 0, -30_000], [60_000, 0, -60_000]),  # it fits
        ("presence_penalty(-10000)", [60_000, 60_000], [0, -10_000]),
        ("presence_penalty(10000)", [-60_000, -inf], [0, -inf]),
    ],
)
def test_a_maximum_too_large_for_float16_is_subtracted(runner, chain, row, expected):
    result = runner.using(runner.library, "float16").row(chain, row, output=[0])
    assert np.maximum(result, -65_504).tolist() == np.maximum(expected, -65_504).tolist()


@pytest.mark.parametrize(
    "chain", ["temperature(0.5)", "temperature(0.5) | top_p(0.999)", "quadratic_smoothing(1)"]
)
def test_a_mask_of_the_lowest_number_leaves_the_other_tokens_right(typed_runner, chain):
    lowest = -FORMATS[typed_runner.dtype].largest
    result = typed_runner.row(chain, [lowest, 2, lowest, 0])
    assert result[1::2] == ([4, 0] if "temperature" in chain else [2, -2])
    assert max(result[::2]) <= lowest


# Ids outside the vocabulary

OUTSIDE = [-1, -100, 3, 2**31 - 1, 2**32, 2**32 + 1, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("chain", [*EDITS, "no_repeat_ngram(1)", "presence_penalty(1)"])
def test_ids_outside_the_vocabulary_edit_no_logit(runner, chain):
    outputs = [[token] * 4 for token in OUTSIDE]
    assert (runner.apply([[1, 2, 3]] * len(OUTSIDE), chain, outputs=outputs) == [1, 2, 3]).all()


@pytest.mark.parametrize("token", OUTSIDE)
def test_ids_outside_the_vocabulary_hold_their_place_and_compare(runner, token):
    assert runner.row("presence_penalty(1, window=2)", [0, 0, 0], output=[0, 1, token]) == [
        0,
        -1,
        0,
    ]
    assert runner.kept("no_repeat_ngram(2)", [0, 0, 0], output=[token, 1, token]) == [0, 2]
    for other in token ^ 1, token ^ 2**32:
        assert runner.kept("no_repeat_ngram(2)", [0, 0, 0], output=[other, 1, token]) == [0, 1, 2]


@pytest.mark.parametrize(
    ("chain", "names"),
    [
        ("xtc(1, protect=[ID])", "xtc: .*protect"),
        ("dry(1, breakers=[[0, ID]])", "dry: .*breakers"),
        ("logit_bias({0: 1, ID: 1})", "logit_bias: .*biases"),
        ("ban([[0, ID]])", "ban: .*phrases"),
        ("ban(['a', [ID, 0]])", "ban: .*phrases"),
    ],
)
def test_ids_in_an_argument_are_refused_when_the_size_is_known(runner, tokenizer, chain, names):
    runner.batch(chain.replace("ID", "24"), tokenizer=tokenizer)
    with pytest.raises(SamplerError, match=f"{names} must be below 25"):
        runner.batch(chain.replace("ID", "25"), tokenizer=tokenizer)


def test_ids_in_an_argument_are_otherwise_ignored(runner):
    assert runner.kept("xtc(1, protect=[2, 2147483647])", [0, 1]) == [0]
    assert runner.row("dry(1, breakers=[[2147483647], [2]])", [0, 0], output=[1, 1, 1]) == [0, -1]


# Degenerate shapes


@pytest.mark.parametrize(
    "name", ["frequency_penalty", "repetition_penalty", "dry", "no_repeat_ngram"]
)
def test_an_empty_history_edits_nothing(runner, tokenizer, name):
    assert runner.row(MAKERS[name](Dice(0)), [1, -2, 3], tokenizer=tokenizer) == [1, -2, 3]


def test_a_vocabulary_of_one_draws_its_token(typed_runner):
    batch = typed_runner.batch(*ACTIVE, output=[0, 0, 0])
    assert batch.sample(typed_runner.logits([[2]] * len(ACTIVE))).tolist() == [0] * len(ACTIVE)


def test_an_empty_batch(typed_runner):
    logits = typed_runner.logits(np.zeros((0, 5)))
    assert samplers.apply(logits, "top_k(1)", backend=typed_runner.backend).shape == (0, 5)
    for batch, keys in (typed_runner.batch(), None), (typed_runner.batch("top_k(1)"), []):
        assert batch.process(logits, keys).shape == (0, 5)
        for tokens in batch.draw(logits, keys), batch.sample(logits, keys):
            assert tokens.shape == (0,)
            assert dtype_name(tokens) == "int64"


@pytest.mark.parametrize("t", [1e12, 1e25, 1e36, 1e38, 1e300])
@pytest.mark.parametrize(
    "cut", ["typical(0.9)", "typical(0.1, 2)", "top_p(0.5)", "tail_free(0.5)", "xtc(1, 0.01)"]
)
def test_a_huge_temperature_before_a_cut_leaves_a_token(runner, t, cut):
    for size, k in (2, 1), (2, 2), (5000, 2), (5000, 40):
        row = np.random.default_rng(k).normal(size=size)
        result = runner.row(f"top_k({k}) | temperature({t}) | {cut}", row)
        assert 1 <= np.isfinite(result).sum() <= k
