"""Primitives that change the logits of tokens found in the history or in a list."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends.array.arguments import FLOAT32_MAX, FLOAT32_TINY, Arguments
from samplers.backends.array.breakers import BreakerSearch
from samplers.backends.array.context import Context, Window
from samplers.backends.array.control import ages
from samplers.backends.array.filters import chosen_tokens
from samplers.backends.array.lists import Listed, end_to_end, newest_first
from samplers.primitives import LARGEST_RAMP

_LARGEST_FACTOR, _LARGEST_EXPONENT = 1e30, 80  # so that no product of a `Ramp` is 0 times infinity


def penalize_seen(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    tokens, known = _window(xp, args, context)
    tokens = _sought(xp, args, context, tokens)
    counts = _by_row(xp, tokens).spread(xp, x, xp.astype(known, "float32"))
    divisor = xp.clip(args.floats("divisor"), FLOAT32_TINY, None)
    scaled = xp.where(x > 0, x / divisor, x * divisor)
    loss = _saturate(xp, args.floats("once") + counts * args.floats("per_use"))
    return _edit(xp, x, _unprotected(xp, x, args, counts > 0), scaled - loss)


def penalize_repeats(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    penalties, reach, most, breakers = args.table(_penalty_table)
    depth = penalties.shape[1] - 1
    recent = _window(xp, args, context, spare=depth + breakers.longest)
    if not breakers.is_empty:
        reach = xp.minimum(reach, breakers.tokens_after_last(xp, recent, depth))
    sought = _sought(xp, args, context, recent.tokens)
    length = xp.fused(_longest_repeats)(xp, x, *recent, sought, reach, depth)
    if not breakers.is_empty:
        return xp.fused(_penalized_unless_listed)(xp, x, length, penalties, most, *breakers.singles)
    return xp.fused(_penalized)(xp, x, length, penalties, most)


def ban_repeats(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    depth = args.largest("length")
    recent = _window(xp, args, context, spare=depth)
    tokens, lengths = _repeats(xp, recent, depth)
    repeats = (lengths >= args.ints("length")) & recent.known[:, : tokens.shape[1]]
    banned = _by_row(xp, _sought(xp, args, context, tokens)).mask(xp, x, repeats)
    return _drop(xp, x, _unprotected(xp, x, args, banned))


def bias(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    listed, amounts = args.table(_bias_table)
    amounts = listed.spread(xp, x, amounts)
    return _edit(xp, x, amounts != 0, x + amounts)


def ban(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    last, matched = _matching(xp, args, context)
    active = xp.clip(context.position, 0, None) < args.ints("until")
    return _drop(xp, x, last.mask(xp, x, matched) & active)


def bias_phrases(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    last, matched = _matching(xp, args, context)
    amounts = last.spread(xp, x, xp.where(matched, args.table(_amounts_table), 0.0))
    return _edit(xp, x, amounts != 0, x + amounts)


def ramp(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    listed, since = args.table(_ramp_table)
    age = ages(xp, since, context, 1)
    n = xp.astype(age, "float32") - args.floats("origin")
    acts = (age >= since.ints("least")) & (age < since.ints("below")) & (n >= 0)
    steady = xp.clip(
        (xp.clip(n, 0, None) / args.floats("unit")) ** args.floats("power"), 0, _LARGEST_FACTOR
    )
    share = xp.expm1(xp.clip(n * args.floats("growth"), None, _LARGEST_EXPONENT))
    change = _within_a_ramp(xp, args.floats("amount") * steady) + _within_a_ramp(xp, abs(x) * share)
    return _edit(xp, x, listed.mask(xp, x) & acts, x + _within_a_ramp(xp, change))


def filter_tokens(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    chosen = chosen_tokens(xp, x, args, context)
    if args.are_all("penalty", 0):
        return _drop(xp, x, chosen)
    return _edit(xp, x, chosen, x - args.floats("penalty"))


def _within_a_ramp(xp: Ops, change: Array) -> Array:
    return xp.clip(change, -LARGEST_RAMP, LARGEST_RAMP)


def _window(xp: Ops, args: Arguments, context: Context, spare: int = 0) -> Window:
    """Return the tokens that a history edit reads, and `spare` empty columns after the oldest."""
    if args.are_all("output_only", False):
        count = args.ints("window")
    else:
        count = xp.where(args.ints("output_only") > 0, context.position, context.length)
        count = xp.minimum(count, args.ints("window"))
    return context.recent(count, context.width(args.largest("window")) + spare)


def _sought(xp: Ops, args: Arguments, context: Context, tokens: Array) -> Array:
    """Return the tokens, newest first, with -1 for those whose earlier uses do not count."""
    if args.are_all("prompt_only", False):
        return tokens
    is_left_out = xp.arange(tokens.shape[1]) < context.position * args.ints("prompt_only")
    return xp.where(is_left_out, -1, tokens)


def _unprotected(xp: Ops, x: Array, args: Arguments, chosen: Array) -> Array:
    protected = args.table(_protected_table)
    return chosen & ~protected.mask(xp, x) if len(protected.tokens) else chosen


def _matching(xp: Ops, args: Arguments, context: Context) -> tuple[Listed, Array]:
    """Return the last token of each phrase, and whether the rest of it ends the history."""
    last, leads, lengths = args.table(_phrase_table)
    width = leads.shape[1]
    tokens, known = context.recent(context.length, width)
    differs = (tokens[last.rows] != leads) | ~known[last.rows]
    return last, (xp.sum(differs & (xp.arange(width) < lengths)) == 0)[:, 0]


def _repeats(xp: Ops, recent: Window, depth: int) -> tuple[Array, Array]:
    """Return each token, and for how many places what precedes it equals the history's end."""
    lengths = xp.repeat_lengths(*recent, depth)
    return recent.tokens[:, : lengths.shape[1]], lengths


def _longest_repeats(
    xp: Ops, x: Array, tokens: Array, known: Array, sought: Array, reach: Array, depth: int
) -> Array:
    """Return, shaped like `x`, the longest repeat that each token would continue."""
    lengths = xp.repeat_lengths(tokens, known, depth)
    return _by_row(xp, sought[:, : lengths.shape[1]]).spread_max(xp, x, xp.minimum(lengths, reach))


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
    return end_to_end(args, [step.tokens for step in args.steps]), _amounts_table(args)


def _amounts_table(args: Arguments) -> Array:
    return args.upload_floats(np.concatenate([step.amounts for step in args.steps]))


def _protected_table(args: Arguments) -> Listed:
    return end_to_end(args, [step.protected for step in args.steps])


def _ramp_table(args: Arguments) -> tuple[Listed, Arguments]:
    since = Arguments(args.xp, [step.since for step in args.steps], 0)
    return end_to_end(args, [step.tokens for step in args.steps]), since


def _phrase_table(args: Arguments) -> tuple[Any, ...]:
    last = end_to_end(args, [[phrase[-1] for phrase in step.phrases] for step in args.steps])
    return last, *newest_first(
        args, [phrase[:-1] for step in args.steps for phrase in step.phrases]
    )
