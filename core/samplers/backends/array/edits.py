"""Primitives that change the logits of tokens found in the history or in a list."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends.array.arguments import FLOAT32_MAX, FLOAT32_TINY, Arguments
from samplers.backends.array.breakers import BreakerSearch
from samplers.backends.array.context import Context, Window
from samplers.backends.array.lists import Listed, end_to_end, newest_first

_LEAST_WIDTH = 64  # tokens of history, where widths are rounded up


def penalize_seen(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    tokens, known = _window(xp, args, context)
    counts = _by_row(xp, tokens).spread(xp, x, xp.astype(known, "float32"))
    divisor = xp.clip(args.floats("divisor"), FLOAT32_TINY, None)
    scaled = xp.where(x > 0, x / divisor, x * divisor)
    loss = _saturate(xp, args.floats("once") + counts * args.floats("per_use"))
    return _edit(xp, x, counts > 0, scaled - loss)


def penalize_repeats(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    penalties, reach, most, breakers = args.table(_penalty_table)
    depth = penalties.shape[1] - 1
    recent = _window(xp, args, context, spare=depth + breakers.longest)
    if not breakers.is_empty:
        reach = xp.minimum(reach, breakers.tokens_after_last(xp, recent, depth))
    length = xp.fused(_longest_repeats)(xp, x, *recent, reach, depth)
    if not breakers.is_empty:
        return xp.fused(_penalized_unless_listed)(xp, x, length, penalties, most, *breakers.singles)
    return xp.fused(_penalized)(xp, x, length, penalties, most)


def ban_repeats(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    depth = args.largest("length")
    recent = _window(xp, args, context, spare=depth)
    tokens, lengths = _repeats(xp, recent, depth)
    repeats = (lengths >= args.ints("length")) & recent.known[:, : tokens.shape[1]]
    return _drop(xp, x, _by_row(xp, tokens).mask(xp, x, repeats))


def bias(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    listed, amounts = args.table(_bias_table)
    amounts = listed.spread(xp, x, amounts)
    return _edit(xp, x, amounts != 0, x + amounts)


def ban(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    last, leads, lengths = args.table(_phrase_table)
    width = leads.shape[1]
    tokens, known = context.recent(context.length, width)
    differs = (tokens[last.rows] != leads) | ~known[last.rows]
    matched = xp.sum(differs & (xp.arange(width) < lengths)) == 0
    active = xp.clip(context.position, 0, None) < args.ints("until")
    return _drop(xp, x, last.mask(xp, x, matched[:, 0]) & active)


def _window(xp: Ops, args: Arguments, context: Context, spare: int = 0) -> Window:
    """The tokens that a history edit reads, and `spare` empty columns after the oldest."""
    if args.are_all("output_only", False):
        count = args.ints("window")
    else:
        count = xp.where(args.ints("output_only") > 0, context.position, context.length)
        count = xp.minimum(count, args.ints("window"))
    width = max(context.max_length, 1)
    if xp.is_lazy:  # so that what is compiled is traced again only when the history has doubled
        width = max(1 << (width - 1).bit_length(), _LEAST_WIDTH)
    return context.recent(count, max(min(width, args.largest("window")), 1) + spare)


def _repeats(xp: Ops, recent: Window, depth: int) -> tuple[Array, Array]:
    """Each token, and for how many places what precedes it equals the end of the history."""
    lengths = xp.repeat_lengths(*recent, depth)
    return recent.tokens[:, : lengths.shape[1]], lengths


def _longest_repeats(
    xp: Ops, x: Array, tokens: Array, known: Array, reach: Array, depth: int
) -> Array:
    """Return, shaped like `x`, the longest repeat that each token would continue."""
    tokens, lengths = _repeats(xp, Window(tokens, known), depth)
    return _by_row(xp, tokens).spread_max(xp, x, xp.minimum(lengths, reach))


def _penalized_unless_listed(
    xp: Ops, x: Array, length: Array, penalties: Array, most: Array, rows: Array, tokens: Array
) -> Array:
    return xp.where(Listed(rows, tokens).mask(xp, x), x, _penalized(xp, x, length, penalties, most))


def _penalized(xp: Ops, x: Array, length: Array, penalties: Array, most: Array) -> Array:
    """Return `_edit`'s result. `most` is its bound, which as a constant would be rounded."""
    edited = xp.maximum(xp.minimum(x - xp.take(penalties, length), most), -most)
    return xp.where((length > 0) & (x > -math.inf), edited, x)


def _by_row(xp: Ops, tokens: Array) -> Listed:
    return Listed(xp.arange(len(tokens))[:, None], tokens)


def _edit(xp: Ops, x: Array, chosen: Array, edited: Array) -> Array:
    return xp.where(chosen & (x > -math.inf), _saturate(xp, edited), x)


def _saturate(xp: Ops, x: Array) -> Array:
    return xp.clip(x, -FLOAT32_MAX, FLOAT32_MAX)


def _drop(xp: Ops, x: Array, banned: Array) -> Array:
    rest = xp.where(banned, -math.inf, x)
    return xp.where(xp.max(rest) > -math.inf, rest, x)


def _penalty_table(args: Arguments) -> tuple[Array, Array, Array, BreakerSearch]:
    longest = [len(step.penalties) - 1 for step in args.steps]
    table = np.zeros((len(longest), max(longest) + 1))
    for row, step in zip(table, args.steps, strict=True):
        row[: len(step.penalties)] = step.penalties
    reach, most = args.upload_ints(np.c_[longest]), args.upload_floats([[FLOAT32_MAX]])
    return args.upload_floats(table), reach, most, BreakerSearch(args)


def _bias_table(args: Arguments) -> tuple[Listed, Array]:
    amounts = np.concatenate([step.amounts for step in args.steps])
    return end_to_end(args, [step.tokens for step in args.steps]), args.upload_floats(amounts)


def _phrase_table(args: Arguments) -> tuple[Any, ...]:
    last = end_to_end(args, [[phrase[-1] for phrase in step.phrases] for step in args.steps])
    return last, *newest_first(
        args, [phrase[:-1] for step in args.steps for phrase in step.phrases]
    )
