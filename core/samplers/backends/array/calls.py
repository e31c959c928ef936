"""Runs a `Call`: a plugin's own function of the logits."""

from __future__ import annotations

import math
import traceback

from samplers.arrays import Array, Ops, dtype_name
from samplers.arrays.portable import Portable
from samplers.arrays.values import sanitized
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.context import Context
from samplers.errors import SamplerError, quote, raise_if_out_of_memory, warn
from samplers.primitives import Call, Recent


def call(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    """All the rows of a group have the same `Call`."""
    window, tokens = args.steps[0].window, xp.zeros((len(x), 0), "int64")
    if window:
        tokens, known = context.recent(xp.zeros(1, "int64") + window, window)
        tokens = xp.where(known, tokens, -1)
    return _tried(xp, x, args, Recent(tokens=tokens, position=context.position))


def _tried(xp: Ops, x: Array, args: Arguments, recent: Recent) -> Array:
    """Make the call. If the rows fail together, each is tried alone, so none harms the others."""
    try:
        return _called(xp, x, args.steps[0], recent)
    except Exception as error:  # in a server, one that escaped would fail every request
        raise_if_out_of_memory(error)
        if len(x) == 1:
            if not args.has_warned:
                _warn(args.steps[0], error)
            args.has_warned = True
            return x
    x = xp.copy(x)
    for row in range(len(x)):
        own = slice(row, row + 1)
        alone = Recent(tokens=recent.tokens[own], position=recent.position[own])
        x = xp.put(x, xp.arange(1) + row, _tried(xp, xp.copy(x[own]), args, alone))
    return x


def _called(xp: Ops, x: Array, step: Call, recent: Recent) -> Array:
    dtype = dtype_name(x)
    result = step.function(Portable(xp, dtype), x + 0, recent)  # a copy, which it may change
    if type(result) is not type(x) or result.shape != x.shape or dtype_name(result) == "bool":
        raise SamplerError(f"it must return logits like those given; got {quote(result)}.")
    result = sanitized(xp, xp.where(x > -math.inf, xp.astype(result, dtype), -math.inf))
    return xp.where(xp.max(result) > -math.inf, result, x)


def _warn(step: Call, error: Exception) -> None:
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if frame.filename != __file__]
    place = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
    warn(f"{quote(step.function)} failed{place}, and is left out: {error!r:.300}")
