"""The draw, and the primitives that make it themselves and update a number."""

from __future__ import annotations

import math

from samplers.arrays import Array, Ops
from samplers.arrays.statistics import Statistics
from samplers.backends.array.arguments import FLOAT32_MAX, Arguments
from samplers.backends.array.context import Context, Drawn, uniform
from samplers.primitives import NEAR_SHARPNESS, NEAR_WIDTH, Draw, DrawUnderSurprise

_LN2 = math.log(2)


def draw(xp: Ops, x: Array, context: Context) -> Array:
    """Sample a token for each row, and return the ids as a column."""
    return xp.fused(_gumbel_max)(xp, x, context.largest(x, 1), context.greedy, *context.stream)


def logprob(xp: Ops, drawn: Drawn, context: Context) -> Array:
    """Return a column with the log-probability of each drawn token, or 0 if it does not count."""
    row = Statistics(xp, drawn.odds)
    found = xp.take(row.gaps, drawn.token) - row.log_total
    return xp.where(~context.greedy & drawn.counts, found, 0.0)


def draw_under_surprise(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    kept = Statistics(xp, _under_surprise(xp, x, context.number))
    token = draw(xp, kept.gaps, context)
    context.drawn = Drawn(kept.gaps, token)
    excess = (kept.log_total - xp.take(kept.gaps, token)) / _LN2 - args.floats("target")
    context.number = xp.clip(
        context.number - args.floats("rate") * excess, -FLOAT32_MAX, FLOAT32_MAX
    )
    return _only(xp, x, token)


def draw_near_probability(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    row = Statistics(xp, x)
    p = row.weights / row.total
    near = _near(xp, p, row.live, args.floats("target"), context.number)
    token = draw(xp, near, context)
    context.drawn = Drawn(near, token)
    context.number = context.number + args.floats("rate") * (xp.take(p, token) - context.number)
    return _only(xp, x, token)


def odds(xp: Ops, x: Array, step: Draw, number: Array) -> Array:
    """Return the logits from which `step` draws."""
    if isinstance(step, DrawUnderSurprise):
        return _under_surprise(xp, x, number)
    row = Statistics(xp, x)
    return _near(xp, row.weights / row.total, row.live, step.target, number)


def _under_surprise(xp: Ops, x: Array, number: Array) -> Array:
    row = Statistics(xp, x)
    return xp.where((row.log_total - row.gaps <= number * _LN2) | (x >= row.best), x, -math.inf)


def _near(xp: Ops, p: Array, live: Array, target: Array, number: Array) -> Array:
    distance = abs(p - xp.clip(2 * target - number, 0, 1)) / NEAR_WIDTH
    return xp.where(live, -NEAR_SHARPNESS * distance * distance / (1 + distance), -math.inf)


def _gumbel_max(xp: Ops, x: Array, best: Array, greedy: Array, a: Array, b: Array) -> Array:
    numbers = uniform(xp, xp.astype(xp.arange(x.shape[1]), "int32"), a, b)
    # A dropped token loses whatever its number, and `log1p` is quickest on a tiny one.
    numbers = xp.where(x > -math.inf, numbers, 1e-12)
    return xp.argmax(xp.where(greedy, x, (x - best) - xp.log(-xp.log1p(-numbers))))


def _only(xp: Ops, x: Array, token: Array) -> Array:
    return xp.where(xp.arange(x.shape[1]) == token, x, -math.inf)
