"""Tables that can be checked by hand, with rows just either side of each threshold."""

import numpy as np
import pytest

from samplers import (
    Epsilon,
    Eta,
    MinP,
    PLess,
    TailFree,
    TopA,
    TopH,
    TopK,
    TopNSigma,
    TopP,
    Typical,
    Xtc,
)
from toy_tokenizer import TOKENS, ids

P = [0.15, 0.50, 0.05, 0.30]  # by rank: ids 1, 3, 0, 2

TOP_K = [
    (0, P, [0, 1, 2, 3]),  # off
    (1, P, [1]),
    (3, P, [0, 1, 3]),
    (4, P, [0, 1, 2, 3]),
    (2**31 - 1, P, [0, 1, 2, 3]),
    (2, [0.2, 0.5, 0.1, 0.2], [0, 1, 3]),  # a tie for second place
    (3, [0.0, 0.6, 0.0, 0.4], [1, 3]),  # dropped tokens do not fill the count
]


@pytest.mark.parametrize(("k", "probs", "kept"), TOP_K)
def test_top_k(survivors, k, probs, kept):
    assert survivors(TopK(k), probs) == kept


TOP_P = [  # P's running mass: .5, .8, .95, 1
    (1.00, 1, P, [0, 1, 2, 3]),  # off
    (0.00, 1, P, [1]),
    (0.49, 1, P, [1]),
    (0.51, 1, P, [1, 3]),
    (0.94, 1, P, [0, 1, 3]),
    (0.96, 1, P, [0, 1, 2, 3]),
    (0.10, 3, P, [0, 1, 3]),
    (0.94, 2, P, [0, 1, 3]),  # min_keep is not a cap
    (0.55, 1, [0.2, 0.5, 0.1, 0.2], [0, 1, 3]),  # a tie at the edge
    (0.10, 9, [0.0, 0.6, 0.0, 0.4], [1, 3]),
]


@pytest.mark.parametrize(("p", "min_keep", "probs", "kept"), TOP_P)
def test_top_p(survivors, p, min_keep, probs, kept):
    assert survivors(TopP(p, min_keep), probs) == kept


MIN_P = [
    (0.00, 1, P, [0, 1, 2, 3]),  # off
    (0.29, 1, P, [0, 1, 3]),  # floor .145, just under token 0
    (0.31, 1, P, [1, 3]),  # floor .155, just over it
    (1.00, 1, [0.4, 0.2, 0.4, 0.0], [0, 2]),  # a tie for best keeps both
    (0.90, 3, P, [0, 1, 3]),
    (0.90, 2, [0.2, 0.5, 0.1, 0.2], [0, 1, 3]),  # min_keep keeps ties too
    (0.90, 9, [0.0, 0.6, 0.0, 0.4], [1, 3]),
]


@pytest.mark.parametrize(("p", "min_keep", "probs", "kept"), MIN_P)
def test_min_p(survivors, p, min_keep, probs, kept):
    assert survivors(MinP(p, min_keep), probs) == kept


TOP_A = [  # P has p₁² = .25
    (0.00, P, [0, 1, 2, 3]),  # off
    (0.19, P, [0, 1, 2, 3]),
    (0.59, P, [0, 1, 3]),  # floor .1475
    (0.61, P, [1, 3]),  # floor .1525
    (1.00, P, [1, 3]),
    (1.00, [0.1, 0.0, 0.9], [2]),
]


@pytest.mark.parametrize(("a", "probs", "kept"), TOP_A)
def test_top_a(survivors, a, probs, kept):
    assert survivors(TopA(a), probs) == kept


TOP_N_SIGMA = [  # [3, 7, 1, 5] has σ = √5 = 2.236, and gaps of 1.789, 0, 2.683 and .894 σ
    (0.00, [3, 7, 1, 5], [0, 1, 2, 3]),  # off
    (0.89, [3, 7, 1, 5], [1]),  # dividing by N − 1 would keep token 3
    (0.90, [3, 7, 1, 5], [1, 3]),
    (1.78, [3, 7, 1, 5], [1, 3]),
    (1.79, [3, 7, 1, 5], [0, 1, 3]),
    (2.69, [3, 7, 1, 5], [0, 1, 2, 3]),
    (1.00, [2, 2, 2], [0, 1, 2]),  # σ = 0
    (1.00, [-np.inf, 2], [1]),
    (0.90, 1e6 + np.array([3, 7, 1, 5]), [1, 3]),  # far from zero
    (1.00, [0, -1, -3e38, -3e38], [0, 1]),  # σ is half the mask's depth; σ² is beyond float32
    (2.10, [0, -1, -3e38, -3e38], [0, 1, 2, 3]),
]


@pytest.mark.parametrize(("n", "logits", "kept"), TOP_N_SIGMA)
def test_top_n_sigma(runner, n, logits, kept):
    assert runner.kept(TopNSigma(n), logits) == kept


@pytest.mark.parametrize("t", [0.25, 8])
def test_no_temperature_moves_top_n_sigma(runner, t):
    for n, kept in (1.78, [1, 3]), (1.79, [0, 1, 3]):
        row = runner.row(f"temperature({t}) | top_n_sigma({n})", [3, 7, 1, 5])
        assert np.flatnonzero(np.isfinite(row)).tolist() == kept


EPSILON = [
    (0.000, P, [0, 1, 2, 3]),  # off
    (0.149, P, [0, 1, 3]),
    (0.151, P, [1, 3]),
    (0.900, P, [1]),  # the best token always stays
    (0.900, [0.4, 0.2, 0.4, 0.0], [0, 2]),  # and so does its equal
]


@pytest.mark.parametrize(("cutoff", "probs", "kept"), EPSILON)
def test_epsilon(survivors, cutoff, probs, kept):
    assert survivors(Epsilon(cutoff), probs) == kept


ETA = [  # P has e^-H = .319
    (0.000, P, [0, 1, 2, 3]),  # off
    (0.049, P, [0, 1, 2, 3]),  # the cutoff is the lower: √.049 × .319 = .071
    (0.051, P, [0, 1, 3]),
    (0.210, P, [0, 1, 3]),  # the other is the lower: √.21 × .319 = .146
    (0.230, P, [1, 3]),  # .153
    (0.870, P, [1, 3]),  # .298
    (0.900, P, [1]),  # .303
]


@pytest.mark.parametrize(("cutoff", "probs", "kept"), ETA)
def test_eta(survivors, cutoff, probs, kept):
    assert survivors(Eta(cutoff), probs) == kept


P_LESS = [
    (P, [1]),  # Σp² = .365
    ([0.21, 0.44, 0.35], [1]),  # .360
    ([0.19, 0.44, 0.37], [1, 2]),  # .367
    ([0.2] * 5, [0, 1, 2, 3, 4]),  # every token lies on the floor
    ([0.0, 1.0], [1]),
]


@pytest.mark.parametrize(("probs", "kept"), P_LESS)
def test_p_less(survivors, probs, kept):
    assert survivors(PLess(), probs) == kept


TOP_H = [  # P has e = .347, .361, .285, .150 by rank; as running shares .303, .620, .869, 1
    (1.00, P, [0, 1, 2, 3]),  # off
    (0.01, P, [1]),  # the best token always stays
    (0.61, P, [1]),
    (0.63, P, [1, 3]),
    (0.86, P, [1, 3]),
    (0.88, P, [0, 1, 3]),
    (0.99, [*P, 0, 0], [0, 1, 3]),
    (0.60, [0.2, 0.5, 0.1, 0.2], [0, 1, 3]),  # shares .284, .548, .811: a tie at the edge
    (0.50, [0.0, 1.0], [1]),  # E = 0
]


@pytest.mark.parametrize(("h", "probs", "kept"), TOP_H)
def test_top_h(survivors, h, probs, kept):
    assert survivors(TopH(h), probs) == kept


@pytest.mark.parametrize(("h", "count"), [(0.505, 50), (0.999, 99), (1, 300)])
def test_top_h_weighs_the_best_100_tokens(runner, h, count):
    """The row is nearly flat, so each of them adds a hundredth of the entropy."""
    assert runner.kept(TopH(h), np.arange(300) * 1e-5) == list(range(300 - count, 300))


# P has H = 1.142 and -ln p = 1.897, .693, 2.996, 1.204. Nearest first: ids 3, 1, 0, 2.
TYPICAL = [  # running mass: .3, .8, .95, 1
    (1.00, 1, P, [0, 1, 2, 3]),  # off
    (0.00, 1, P, [3]),
    (0.29, 1, P, [3]),  # the best token goes
    (0.31, 1, P, [1, 3]),
    (0.79, 1, P, [1, 3]),
    (0.81, 1, P, [0, 1, 3]),
    (0.10, 3, P, [0, 1, 3]),
    (0.10, 1, [0.2, 0.4, 0.2, 0.2], [0, 2, 3]),  # H = 1.332 is nearest to -ln .2: a tie of three
    (0.10, 9, [0.0, 0.6, 0.0, 0.4], [1, 3]),
]


@pytest.mark.parametrize(("p", "min_keep", "probs", "kept"), TYPICAL)
def test_typical(survivors, p, min_keep, probs, kept):
    assert survivors(Typical(p, min_keep), probs) == kept


CURVE = [0.06, 0.50, 0.04, 0.15, 0.25]  # D = .15, .01, .07; as running shares .652, .696, 1
TAIL_FREE = [
    (1.00, 1, CURVE, [0, 1, 2, 3, 4]),  # off
    (0.65, 1, CURVE, [1]),
    (0.66, 1, CURVE, [1, 4]),
    (0.69, 1, CURVE, [1, 4]),
    (0.70, 1, CURVE, [1, 3, 4]),
    (0.99, 1, CURVE, [1, 3, 4]),  # at most N - 2
    (0.99, 1, [*CURVE, 0, 0], [1, 3, 4]),  # dropped tokens add no difference
    (0.10, 4, CURVE, [0, 1, 3, 4]),
    (0.10, 1, [0.1, 0.0, 0.9], [0, 2]),  # N < 3
    (0.10, 1, [0.2, 0.4, 0.1, 0.3], [0, 1, 2, 3]),  # a straight line: S = 0
]


@pytest.mark.parametrize(("z", "min_keep", "probs", "kept"), TAIL_FREE)
def test_tail_free(survivors, z, min_keep, probs, kept):
    assert survivors(TailFree(z, min_keep), probs) == kept


XTC = [
    (Xtc(0, 0.1), P, [0, 1, 2, 3]),  # off
    (Xtc(1, 0.14), P, [0, 2]),  # the pivot is token 0
    (Xtc(1, 0.16), P, [0, 2, 3]),  # the pivot is token 3
    (Xtc(1, 0.31), P, [0, 1, 2, 3]),  # the pivot is the best token
    (Xtc(1, 0.60), P, [0, 1, 2, 3]),  # no pivot
    (Xtc(1, 0), [0.3, 0.0, 0.1, 0.6], [2]),  # a dropped token is no pivot
    (Xtc(1, 0.15), [0.2, 0.5, 0.1, 0.2], [0, 2, 3]),  # a tie with the pivot stays
    (Xtc(1, 0.14, min_keep=2), P, [0, 2]),
    (Xtc(1, 0.14, min_keep=3), P, [0, 1, 2, 3]),  # too few would be left, so none goes
    (Xtc(1, 0.14, min_keep=3), [*P, 0], [0, 1, 2, 3]),
    (Xtc(1, 0.14, protect=[1]), P, [0, 1, 2]),  # it saves only itself
    (Xtc(1, 0.14, protect=[0]), P, [0, 2]),  # it may be the pivot
    (Xtc(1, 0.14, min_keep=3, protect=[1]), P, [0, 1, 2]),  # it counts as left
    (Xtc(1, 0.14, min_keep=4, protect=[1, 1, 2]), P, [0, 1, 2, 3]),  # but only once
    (Xtc(1, 0.14, min_keep=3, protect=[4]), [*P, 0], [0, 1, 2, 3]),  # and only if live
    (TopK(3) | Xtc(1, 0.14, protect=[2]), P, [0]),  # it does not come back
    (Typical(0.29) | Xtc(1, 0.14, protect=[1]), P, [3]),
]


@pytest.mark.parametrize(("chain", "probs", "kept"), XTC, ids=str)
def test_xtc(survivors, chain, probs, kept):
    assert survivors(chain, probs) == kept


XTC_PROTECTION = [
    ({}, None, "a"),
    ({"protect": ["\n"]}, None, "a \n .\n"),
    ({"protect": [" "]}, None, "a ▁a"),
    ({"protect": ["absent"]}, None, "a"),
    ({"protect_end": True}, None, "a </s>"),
    ({"protect_end": True}, ids("\n"), "a \n"),  # the engine's end tokens replace the tokenizer's
]


@pytest.mark.parametrize(("options", "end_tokens", "kept"), XTC_PROTECTION)
def test_xtc_protects_text_and_end_tokens(survivors, tokenizer, options, end_tokens, kept):
    probs = [
        {"a": 0.12, "\n": 0.22, ".\n": 0.22, "▁a": 0.22, "</s>": 0.22}.get(t, 0) for t in TOKENS
    ]
    assert survivors(Xtc(1, **options), probs, tokenizer=tokenizer, end_tokens=end_tokens) == ids(
        kept
    )


ORDER = [
    ("top_p(0.6) | top_k(2)", [1, 3]),
    ("top_k(2) | top_p(0.6)", [1]),  # .5 of .8 is .625
    ("top_p(0.82) | top_p(0.82)", [1, 3]),  # .8 of .95 is .842
    ("xtc(1, 0.14) | top_k(1)", [0]),
    ("top_k(1) | xtc(1, 0.14)", [1]),
    ("xtc(1, 0.14) | min_p(0.3)", [0, 2]),  # measured from the new best, .15
    ("xtc(1, 0.14, protect=[1]) | min_p(0.2)", [0, 1]),
    ("typical(0.29) | top_k(4)", [3]),
    ("top_k(3) | epsilon(0.155)", [0, 1, 3]),  # .15 of .95 is .158
    ("top_k(2) | top_a(1)", [1]),  # .375 is below .625²
    ("top_k(2) | top_h(0.9)", [1]),
    ("top_k(2) | top_n_sigma(1.9)", [1]),  # two tokens lie 2σ apart
    ("xtc(1, 0.14) | epsilon(0.2)", [0, 2]),
    ("xtc(1, 0.14) | eta(0.19)", [0, 2]),
    ("xtc(1, 0.14) | p_less()", [0]),
]


@pytest.mark.parametrize(("chain", "kept"), ORDER)
def test_each_cut_sees_what_the_last_one_left(survivors, chain, kept):
    assert survivors(chain, P) == kept


@pytest.mark.parametrize("base", [1, 100, -100, 1e6])
def test_typical_keeps_no_neighbour_of_its_upper_edge(runner, base):
    """Five neighbouring floats are all but equally likely, so the middle one is the typical one."""
    row = base + np.arange(5) * np.spacing(np.float32(base))
    assert runner.kept("typical(0.1)", row) == [2]


@pytest.mark.parametrize(
    ("chain", "kept"),
    [
        ("top_k(2) | top_p(0.3)", [1]),  # 0.3 of 0.9, since the ties at 0.2 all stay
        ("top_k(2) | top_p(0.34)", [0, 1, 2, 4]),
        ("top_k(1) | top_p(0.1, 3)", [1]),
        ("top_k(2) | logit_bias({0: -1, 4: -2}) | top_p(0.9)", [0, 1, 2]),  # the tie is split
    ],
)
def test_top_p_after_top_k_weighs_every_tie(runner, chain, kept):
    assert (
        np.flatnonzero(np.isfinite(runner.row(chain, np.log([0.2, 0.3, 0.2, 0.1, 0.2])))).tolist()
        == kept
    )
