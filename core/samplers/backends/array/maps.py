"""Primitives that change every logit and preserve their order."""

from __future__ import annotations

import math

from samplers.arrays import Array, Ops
from samplers.arrays.statistics import Statistics
from samplers.backends.array.arguments import FLOAT32_MAX, FLOAT32_TINY, Arguments
from samplers.backends.array.context import Context
from samplers.primitives import GREEDY_BELOW


def scale(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    return xp.fused(_divide)(xp, x, context.largest(x, 1), args.table(_temperatures))


def scale_by_entropy(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    row, low = Statistics(xp, x), args.floats("low")
    # Infinities and zeros are kept out of the arithmetic, where they would make a gradient NaN.
    evenness = xp.clip(row.entropy / xp.log(xp.clip(row.count, 2, None)), 0, 1)
    is_zero, exponent = evenness == 0, args.floats("exponent")
    share = xp.where(is_zero, 0.0**exponent, xp.where(is_zero, 1.0, evenness) ** exponent)
    temperature = low + (args.floats("high") - low) * share
    temperature = xp.where(row.count > 1, xp.clip(temperature, 0, FLOAT32_MAX), 1.0)
    is_greedy = temperature < GREEDY_BELOW
    temperature = xp.where(is_greedy, 1.0, temperature)
    divided = _divide(xp, xp.where(row.live, x, row.best), row.best, temperature)
    return xp.where(xp.where(is_greedy, x >= row.best, row.live), divided, -math.inf)


def bend(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    best = xp.max(x)
    gap = xp.clip(xp.where(x > -math.inf, best - x, 0.0), 0, FLOAT32_MAX)
    slope = xp.clip(args.floats("square") + args.floats("cube") * gap, 0, FLOAT32_MAX)
    return xp.where(x > -math.inf, best - slope * gap * gap, x)


def _temperatures(args: Arguments) -> Array:
    return args.upload_floats([[max(step.temperature, FLOAT32_TINY)] for step in args.steps])


def _divide(xp: Ops, x: Array, best: Array, temperature: Array) -> Array:
    fits = abs(best / temperature) < math.inf
    return (x - xp.where(fits, 0.0, best)) / temperature
