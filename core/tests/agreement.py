"""Decides whether a float32 result is the oracle's, allowing for rounding and for nothing else.

Each logit carries a bound on its error. It is 0 on entry, so a logit that no rule changed must come
back exactly, and `top_k` on such logits has one right answer. Arithmetic adds `ARITHMETIC` of the
numbers involved.

A token at a cut is *in doubt* only if moving the cut's boundary by `BOUNDARY`, plus the error of
the logits, changes its fate, or if its error lets it tie with the last token kept. Each place for
the edge among those tokens is followed through the rest of the chain, and the result must match one
such path in full. Equal logits always share their fate.

A rule with memory may leave any token that wins its draw when those doubts go that token's way.
"""

import itertools
from typing import NamedTuple

import numpy as np

import oracle
from oracle import keep, live

ARITHMETIC = 2 * 2.0**-23
BOUNDARY = 32 * 2.0**-23  # 3.8e-6 of the mass, or of a logarithm: long sums round many times
POWER = 16 * 2.0**-23  # of a change that is a power, whose exponent magnifies its base's rounding
POWERS = "length_bias", "length_decay"
SUMS = {
    "phrase_bias": lambda s: 2 * sum(abs(gain) for _, gain in s.entries),
    "cite_prompt": lambda s: 2 * (abs(s.boost) + abs(s.follow)),
}
MOST_EDGES = 24  # tried at one cut; trying too few can only fail a right result
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Format(NamedTuple):
    step: float  # between numbers from 1 to 2
    tiny: float
    largest: float


FORMATS = {
    "float32": Format(2.0**-23, 2.0**-126, FLOAT32_MAX),
    "float16": Format(2.0**-10, 2.0**-14, 65504.0),
    "bfloat16": Format(2.0**-7, 2.0**-126, 2.0**127 * (2 - 2.0**-7)),
}


def agrees(request, logits, result, dtype="float32"):
    steps, x = list(oracle.steps(request)), oracle.on_entry(logits)
    result = np.asarray(result, np.float64)
    if (only := oracle.forced(request, x)) is not None:
        steps, x = [], only
    if all(name in oracle.EDITS for name, _, _ in steps):
        result = keep(result, ~(np.isnan(result) & np.isnan(logits)))  # edits may leave a NaN
    paths = _paths(steps, x, np.zeros_like(x), live(result))
    return any(_matches(end, error, result, FORMATS[dtype]) for end, error in paths)


def assert_agrees(request, logits, result, dtype="float32"):
    assert agrees(request, logits, result, dtype), _report(request, logits, result)


def assert_drawn(request, processed, token):
    """`token` wins the draw from the row `processed`, or loses it by a rounding error."""
    x = oracle.on_entry(processed)
    if token != oracle.draw(request, x):
        scores = oracle.race(x, request.seed, len(request.output))
        assert not request.chain.greedy
        assert scores[token] >= scores.max() - BOUNDARY


def _paths(steps, x, error, survivors):
    if (survivors & ~live(x)).any():
        return
    if not steps:
        yield x, error
        return
    (name, sampler, request), *rest = steps

    def apply(row, nudge):
        return oracle.RULES[name](sampler, row, request, nudge)

    exact = apply(x, 0.0)
    if abs(exact[live(exact)]).max() > FLOAT32_MAX:
        raise OverflowError("Nothing exact is promised beyond float32: test this case otherwise.")
    nudge = BOUNDARY + 2 * error[x >= x.max() - 30].max()
    if name in oracle.ODDS:
        if survivors.sum() == 1 and _may_win(steps[0], x, error, nudge, survivors.argmax()):
            yield from _paths(rest, keep(x, survivors), error, survivors)
        return
    if (exact != x)[live(exact)].any():
        origin = x if name in oracle.EDITS else exact.max()  # a map may work from the best logit
        error = _error_after(apply, x, error, exact, nudge, origin)
        if name in POWERS:
            error = error + POWER * abs(np.where(live(exact), exact, 0) - np.where(live(x), x, 0))
        if name in SUMS:  # what cancels in the end may have been large on the way
            error = error + ARITHMETIC * SUMS[name](sampler) * (exact != x)
        yield from _paths(rest, exact, error, survivors)
        return
    yield from _paths(rest, exact, error, survivors)
    if name not in oracle.EDITS:
        nudged = [live(apply(x, share * nudge)) for share in (-1, 1)]
        for kept in _other_edges(x, error, live(exact), nudged, survivors):
            yield from _paths(rest, keep(x, kept), error, survivors)


def _may_win(step, x, error, nudge, token):
    name, sampler, request = step
    equals = x == x[token]
    if oracle.greedy(request) and token != equals.argmax():
        return False
    luck = 0 if oracle.greedy(request) else oracle.luck(len(x), request.seed, len(request.output))
    scores = [
        oracle.ODDS[name](sampler, row, request, share * nudge) + luck
        for row in (x, x + np.where(equals, error, -error))
        for share in (-1, 0, 1)
    ]
    own, rivals = np.max(scores, axis=0)[token], np.min(scores, axis=0)
    return own > -np.inf and own >= rivals.max() - BOUNDARY


def _error_after(apply, x, error, exact, nudge, origin):
    """The old error as the rule magnifies it, and the rule's own rounding."""
    spread = np.where(x == x.max(), error, -error)
    with np.errstate(invalid="ignore"):
        moved = [abs(apply(x + sign * spread, sign * -nudge) - exact) for sign in (-1, 1)]
        own = ARITHMETIC * (abs(exact) + 2 * abs(exact - origin)) * (exact != x)
        return np.where(live(exact), np.maximum(*moved) + own, 0)


def _other_edges(x, error, exact, nudged, survivors):
    sure = exact & nudged[0] & nudged[1]
    possible = exact | nudged[0] | nudged[1]
    for edge in x[possible].min(), x[possible].max():
        possible = possible | (live(x) & (abs(x - edge) <= error + error[x == edge].max()))
    doubt = possible & ~sure
    if not doubt.any():
        return
    edges = [(x[survivors].min(), x[survivors].max())] if survivors.any() else []
    if sure.any():
        values, middle = np.unique(x[doubt]), x[sure].min()
        lows, highs = [middle, *values[values < middle]], [middle, *values[values > middle]]
        edges += itertools.islice(itertools.product(lows, highs), MOST_EDGES)
    seen = {exact.tobytes()}
    for kept in [*(sure | (doubt & (low <= x) & (x <= high)) for low, high in edges), *nudged]:
        if kept.any() and kept.tobytes() not in seen:
            seen.add(kept.tobytes())
            yield kept


def _matches(x, error, result, form):
    """`result` is `x`, within `error`, rounded once to the format."""
    if abs(x.max()) > form.largest:
        x, error = x - x.max(), error + error[x.argmax()] + ARITHMETIC * abs(x.max())
    if (result[~live(x)] != -np.inf).any():
        return False
    x, error, result = x[live(x)], error[live(x)], result[live(x)]
    half_step = 2 ** np.floor(np.log2(np.maximum(abs(x) + error, form.tiny))) * form.step / 2
    too_low = (x - error < -form.largest) & (result <= -form.largest)
    return bool(((abs(result - x) <= error + half_step) | too_low).all())


def _report(request, logits, result):
    expected = oracle.run(request, logits)
    with np.errstate(invalid="ignore"):
        gaps = np.where(expected == result, 0, abs(expected - result) / (1 + abs(result)))
    worst = np.argsort(-np.nan_to_num(gaps, nan=np.inf))[:5]
    return (
        f"{request.chain}\nkept {live(result).sum()} of {len(result)}; the oracle keeps "
        f"{live(expected).sum()}\nids {worst}: in {np.asarray(logits)[worst]}, "
        f"out {result[worst]}, oracle {expected[worst]}"
    )
