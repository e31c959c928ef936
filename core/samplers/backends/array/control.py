"""Tests on a row's tokens, and the text that a row is forced to write."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.context import Context
from samplers.backends.array.lists import Listed
from samplers.primitives import LONGEST_WAIT, Age

LOOP_CELLS = 2**18  # that a row compares at once
_SCORES = 256  # more than twice the length of any marker


def all_hold(xp: Ops, args: Arguments, context: Context, backs: int = 1) -> Array:
    """Return `[rows, backs]`: whether a step's tests hold now, one token ago, and so on."""
    found = [xp.arange(backs) <= xp.clip(context.position, 0, None)]
    for test in args.table(_tests_of):
        if isinstance(test.steps[0], Age):
            age = ages(xp, test, context, backs)
            found.append((age >= test.ints("least")) & (age < test.ints("below")))
        else:
            found.append(_loops(xp, test, context, backs))
    return functools.reduce(operator.and_, found)


def ages(xp: Ops, args: Arguments, context: Context, backs: int) -> Array:
    """Return `[rows, backs]`: an `Age` test's count, which is negative outside a block."""
    back = xp.astype(xp.arange(backs), "int64")
    if not len(args.steps[0].opens):
        return xp.clip(context.position, 0, None) - back
    width = context.width(args.largest("below")) + backs
    scores = _marker_scores(xp, args, context, width)
    places = xp.astype(xp.arange(width), "int64")
    # The newest marker ranks highest, and of those that end together the longest.
    ranks = xp.where(scores > 0, (width - places) * _SCORES + scores, 0)
    newer = xp.max(xp.where(back >= back[:, None], ranks[:, None, :backs], 0))[:, :, 0]
    best = xp.maximum(newer, xp.max(ranks[:, backs - 1 :]))
    return xp.where((best > 0) & (best % 2 == 0), width - best // _SCORES - back, -1)


def forced(xp: Ops, x: Array, args: Arguments, context: Context) -> tuple[Array, Array]:
    """Return the rows with only the tokens that a `Force` wants, and a column of where it acts."""
    tokens, is_wanted = wanted(xp, args, context)
    rows = xp.arange(len(x))[:, None]
    only = xp.where(Listed(rows, tokens).mask(xp, x), x, -math.inf)
    return only, is_wanted & (xp.max(only) > -math.inf)


def wanted(xp: Ops, args: Arguments, context: Context) -> tuple[Array, Array]:
    """Return the tokens that a `Force` would leave, and a column of whether it is due."""
    texts, lengths = args.table(_texts_of)
    is_choice, longest = args.steps[0].is_choice, texts.shape[1]
    written = lengths * 0 if is_choice else _written(xp, texts, lengths, context)
    backs = max(1 if is_choice else longest, LONGEST_WAIT + 1)
    has_step = xp.arange(backs) <= xp.clip(context.position, 0, None)
    held = (all_hold(xp, args, context, backs) != (args.ints("negated") > 0)) & has_step
    is_due = xp.sum(held & (xp.arange(backs) <= written)) > 0
    if len(args.steps[0].splits.tokens):
        may_wait = (written == 0) & ~held[:, LONGEST_WAIT : LONGEST_WAIT + 1]
        is_due = is_due & ~(may_wait & _is_in_a_character(xp, args, context))
    return texts if is_choice else xp.take(texts, written), is_due


def _written(xp: Ops, texts: Array, lengths: Array, context: Context) -> Array:
    """Return a column: the most of the text's first tokens, but not all, that end the output."""
    size = texts.shape[1]
    tokens, known = context.recent(context.position, size)
    counts = xp.astype(xp.arange(size), "int64")
    places = counts[:, None] - 1 - counts  # in the text, by count and distance back
    differs = (texts[:, xp.clip(places, 0, None)] != tokens[:, None]) | ~known[:, None]
    matches = xp.sum(differs & (places >= 0))[:, :, 0] == 0
    return xp.max(xp.where(matches & (counts < lengths), counts, 0))


def _is_in_a_character(xp: Ops, args: Arguments, context: Context) -> Array:
    listed, counts = args.table(_splits_of)
    tokens, known = context.recent(context.position, LONGEST_WAIT)
    places = xp.clip(xp.searchsorted(listed, tokens + 0), 0, len(listed) - 1)
    lacking = xp.where(known & (listed[places] == tokens), counts[places], 0)
    starts = xp.astype(lacking >= 0, "int64")
    is_read = xp.cumsum(starts) == starts  # back to the first token that does more than continue
    return xp.sum(xp.where(is_read, lacking, 0)) > 0


def _marker_scores(xp: Ops, args: Arguments, context: Context, width: int) -> Array:
    """Return for each token twice the length of the marker that it ends, plus 1 if it closes."""
    markers, lengths, scores = args.table(_markers_of)
    tokens, known = context.recent(context.length, width + markers.shape[2])
    best = xp.zeros((len(tokens), width), "int64")
    for number in range(markers.shape[1]):
        own, is_found = slice(number, number + 1), known[:, :width]
        for back in range(markers.shape[2]):
            part = slice(back, back + width)
            is_equal = (tokens[:, part] == markers[:, own, back]) & known[:, part]
            is_found = is_found & (is_equal | (lengths[:, own] <= back))
        best = xp.maximum(best, xp.where(is_found, scores[:, own], 0))
    return best


def _loops(xp: Ops, args: Arguments, context: Context, backs: int) -> Array:
    width = context.width(max(step.span for step in args.steps) + backs)
    least, most = min(step.min_period for step in args.steps), args.largest("max_period")
    tokens, _ = context.recent(context.position, width + most)
    places, back = xp.arange(width), xp.arange(backs)
    found, at_once = xp.zeros((len(tokens), backs), "int64"), max(LOOP_CELLS // width, 1)
    for first in range(least, min(most, width // 2) + 1, at_once):
        periods = xp.astype(xp.arange(min(at_once, most + 1 - first)), "int64") + first
        differs = xp.astype(
            tokens[:, periods[:, None] + places] != tokens[:, None, :width], "int64"
        )
        before = xp.cumsum(differs) - differs  # how many of the newer tokens differ
        spans = xp.maximum(periods * args.ints("repeats"), args.ints("min_span"))[:, :, None]
        ends = xp.clip(spans - periods[:, None] + back, 0, width - 1)
        is_loop = xp.take(before, ends) == xp.take(before, xp.clip(ends * 0 + back, 0, width - 1))
        is_own = (periods >= args.ints("min_period")) & (periods <= args.ints("max_period"))
        fits = spans + back <= context.position[:, :, None]
        found = found + (is_loop & is_own[:, :, None] & fits).sum(1)
    return found > 0


def _tests_of(args: Arguments) -> list[Arguments]:
    columns = zip(*(step.tests for step in args.steps), strict=True)
    return [Arguments(args.xp, column, 0) for column in columns]


def _markers_of(args: Arguments) -> tuple[Array, Array, Array]:
    """Return each row's markers with their last token first, their lengths, and their scores."""
    markers = [[*step.opens, *step.closes] for step in args.steps]
    table = np.zeros(
        (len(markers), max(map(len, markers)), max(len(m) for own in markers for m in own))
    )
    lengths, scores = np.zeros((2, *table.shape[:2]))
    for row, (own, step) in enumerate(zip(markers, args.steps, strict=True)):
        for number, marker in enumerate(own):
            table[row, number, : len(marker)], lengths[row, number] = marker[::-1], len(marker)
            scores[row, number] = 2 * len(marker) + (number >= len(step.opens))
    return args.upload_ints(table), args.upload_ints(lengths), args.upload_ints(scores)


def _texts_of(args: Arguments) -> tuple[Array, Array]:
    texts: Sequence[Any] = [step.tokens for step in args.steps]
    table = np.full((len(texts), max(map(len, texts))), -1)
    for row, text in zip(table, texts, strict=True):
        row[: len(text)] = text
    return args.upload_ints(table), args.upload_ints([[len(text)] for text in texts])


def _splits_of(args: Arguments) -> list[Array]:
    """Return the `splits` that all the rows of a group share, on the device."""
    return list(map(args.upload_ints, args.steps[0].splits))
