"""Runs a `Call`: a plugin's own function of the logits."""

from __future__ import annotations

import itertools
import math
import traceback
from collections.abc import Callable

from samplers import limits
from samplers.arrays import Array, Ops, dtype_name
from samplers.arrays.portable import Portable
from samplers.arrays.values import sanitized
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.context import Context, substream, uniform
from samplers.errors import SamplerError, quote, raise_if_out_of_memory, warn
from samplers.primitives import Call, Recent

_FIRST_STREAM = -(2**29)  # far from the counters of tokens and of ceilings


def call(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    """Run the `Call` that all the rows of a group share, and return the new logits."""
    window, tokens = args.steps[0].window, xp.zeros((len(x), 0), "int64")
    if window != 0:
        width = context.width(limits.INTEGER) if window is None else window
        tokens, known = context.recent(xp.zeros(1, "int64") + width, width)
        tokens = xp.where(known, tokens, -1)
    recent = Recent(tokens=tokens, position=context.position)
    return _tried(xp, x, args, recent, context, slice(None))


def _tried(
    xp: Ops, x: Array, args: Arguments, recent: Recent, context: Context, rows: slice
) -> Array:
    """Make the call. If the rows fail together, each is tried alone, so none harms the others."""
    try:
        return _called(xp, x, args.steps[0], recent, _generator(xp, args.steps[0], context, rows))
    except Exception as error:  # in a server, one that escaped would fail every request
        raise_if_out_of_memory(error)
        if context.is_strict:
            function = quote(args.steps[0].function)
            raise SamplerError(f"The array function {function} failed: {error!r:.300}") from error
        if len(x) == 1:
            if not args.has_warned:
                _warn(args.steps[0], error)
            args.has_warned = True
            return x
    result = x + 0  # a copy that keeps its gradient
    for row in range(len(x)):
        own = slice(row, row + 1)
        alone = Recent(tokens=recent.tokens[own], position=recent.position[own])
        result = xp.put(result, xp.arange(1) + row, _tried(xp, x[own], args, alone, context, own))
    return result


def _generator(xp: Ops, step: Call, context: Context, rows: slice) -> Callable[[int], Array]:
    """Return a function that gives some of the context's rows new random numbers at each call."""
    requests = itertools.count()

    def next_uniform(size: int) -> Array:
        context.has_drawn_numbers = True
        a, b = (column[rows] for column in context.stream)
        a, b = substream(a, b, _FIRST_STREAM + step.earlier_calls)
        a, b = substream(a, b, next(requests))
        return uniform(xp, xp.astype(xp.arange(size), "int32"), a, b)

    return next_uniform


def _called(
    xp: Ops, x: Array, step: Call, recent: Recent, next_uniform: Callable[[int], Array]
) -> Array:
    dtype = dtype_name(x)
    portable = Portable(xp, dtype, next_uniform)
    result = step.function(portable, x + 0, recent)  # a copy, which it may change
    if type(result) is not type(x) or result.shape != x.shape or dtype_name(result) == "bool":
        raise SamplerError(f"it must return logits like those given; got {quote(result)}.")
    if getattr(x, "requires_grad", False) and not result.requires_grad:
        raise SamplerError("its result has no gradient. Do not detach the logits.")
    result = sanitized(xp, xp.where(x > -math.inf, xp.astype(result, dtype), -math.inf))
    return xp.where(xp.max(result) > -math.inf, result, x)


def _warn(step: Call, error: Exception) -> None:
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if frame.filename != __file__]
    place = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
    warn(f"{quote(step.function)} failed{place}, and is left out: {error!r:.300}")
