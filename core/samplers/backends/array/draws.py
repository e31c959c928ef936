"""The draw, and the primitives that make it themselves and update a number."""

from __future__ import annotations

import math

from samplers.arrays import Array, Ops
from samplers.backends.array.arguments import FLOAT32_MAX, Arguments
from samplers.backends.array.context import Context, uniform
from samplers.backends.array.statistics import Statistics
from samplers.primitives import NEAR_SHARPNESS, NEAR_WIDTH

_LN2 = math.log(2)


def draw(xp: Ops, x: Array, context: Context) -> Array:
    """A column of token ids."""
    tokens = xp.astype(xp.arange(x.shape[1]), "int32")[None]
    numbers = xp.fused(uniform)(xp, tokens, *context.stream)
    return xp.argmax(xp.fused(_race)(xp, x, context.largest(x, 1), context.greedy, numbers))


def draw_under_surprise(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    row = Statistics(xp, x)
    is_kept = (row.log_total - row.gaps <= context.number * _LN2) | (x >= row.best)
    kept = Statistics(xp, xp.where(is_kept, x, -math.inf))
    token = draw(xp, kept.gaps, context)
    excess = (kept.log_total - xp.take(kept.gaps, token)) / _LN2 - args.floats("target")
    context.number = xp.clip(
        context.number - args.floats("rate") * excess, -FLOAT32_MAX, FLOAT32_MAX
    )
    return _only(xp, x, token)


def draw_near_probability(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    row = Statistics(xp, x)
    p = row.weights / row.total
    distance = abs(p - xp.clip(2 * args.floats("target") - context.number, 0, 1)) / NEAR_WIDTH
    scores = -NEAR_SHARPNESS * distance * distance / (1 + distance)
    token = draw(xp, xp.where(row.live, scores, -math.inf), context)
    context.number = context.number + args.floats("rate") * (xp.take(p, token) - context.number)
    return _only(xp, x, token)


def _race(xp: Ops, x: Array, best: Array, greedy: Array, numbers: Array) -> Array:
    # A dropped token loses whatever its number, and `log1p` is quickest on a tiny one.
    numbers = xp.where(x > -math.inf, numbers, 1e-12)
    return xp.where(greedy, x, (x - best) - xp.log(-xp.log1p(-numbers)))


def _only(xp: Ops, x: Array, token: Array) -> Array:
    return xp.where(xp.arange(x.shape[1]) == token, x, -math.inf)
