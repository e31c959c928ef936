"""Tests on a row's tokens, and the text that a row is forced to write."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import INF, Ints
from samplers.backends.cpu.lists import bisect, holds, nth_list, stands_at
from samplers.backends.cpu.row import Row, has_infinity, keep_infinite
from samplers.backends.cpu.vectors import LANES, lane_bits, load
from samplers.backends.encoding import LACKING, SPLIT_TOKENS, TEXT, UNBOUNDED, Code
from samplers.opcodes import Kind
from samplers.primitives import LONGEST_WAIT

_LENGTH_BITS = 31
_WAIT: Any = np.int64(LONGEST_WAIT)  # numba would compile a function anew for a Python constant


class Past(NamedTuple):
    """What a row's steps know of its tokens."""

    tokens: Ints  # the newest of prompt and output, as far as the steps reach
    position: int
    # For some `Age` tests, the last marker among the first so many tokens. See `_noted_marker`.
    notes: Ints


@kernel
def all_hold(code: Code, number: int, past: Past, back: int) -> bool:
    """Return whether a step's tests held `back` tokens ago, or the opposite if it is negated."""
    step = code.steps[number]
    for test in code.steps[number + 1 : number + 1 + step.test_count]:
        if test.kind == Kind.AGE:
            is_met = test.least <= age_of(code, test, past, back) < test.below
        else:
            is_met = _loops(test, past.tokens, past.position, back)
        if not is_met:
            return step.negated != 0
    return step.negated == 0


@kernel
def age_of(code: Code, test: Any, past: Past, back: int) -> int:
    """Return an `Age` test's count `back` tokens ago, which is negative outside a block."""
    if test.open_count == 0:
        return past.position - back
    markers, length = code.ids[test.lists :], max(len(past.tokens) - back, 0)
    if test.below == UNBOUNDED and test.occurrence < len(past.notes):
        found = _noted_marker(test, markers, past, length)
    else:
        found = _last_marker(test, markers, past.tokens, max(length - test.below, 0), length)
    return length - found // 2 if found and found % 2 == 0 else -1


@lanewise
def _noted_marker(test: Any, markers: Ints, past: Past, length: int) -> int:
    """Return `_last_marker` of the first `length` tokens, reading only what a note leaves open.

    A note is one word, since two threads may run rows of the same request.
    """
    note = past.notes[test.occurrence]
    seen, found = note & (2**_LENGTH_BITS - 1), note >> _LENGTH_BITS
    if found // 2 > length:
        seen = found = 0
    if seen < length:
        found = max(_last_marker(test, markers, past.tokens, seen, length), found)
        past.notes[test.occurrence] = found << _LENGTH_BITS | length
    return found


@kernel
def _last_marker(test: Any, markers: Ints, tokens: Ints, first: int, end: int) -> int:
    """Return twice the end of the last marker that ends in `tokens[first:end]`, or 0.

    It is 1 more if that marker closes.
    """
    longest = 0
    for number in range(markers[0] - 1):
        longest = max(longest, len(nth_list(markers, number)))
    while end - LANES >= max(first, longest):
        hits = _ends_among(markers, tokens, end - LANES)
        if hits:
            end -= LANES - 64 + leading_zeros(np.int64(hits))
            break
        end -= LANES
    for place in range(end, first, -1):
        best = 0
        for number in range(markers[0] - 1):
            marker = nth_list(markers, number)
            if stands_at(tokens, place - len(marker), marker):
                best = max(best, 2 * len(marker) + (number >= test.open_count))
        if best:
            return 2 * place + best % 2
    return 0


@lanewise
def _ends_among(markers: Ints, tokens: Ints, start: int) -> int:
    """Return a bit for each of a vector's tokens that is the last of some marker."""
    found = 0
    for number in range(markers[0] - 1):
        last, hits, back = markers[number + 1] - 1, -1, 0
        while hits and last - back >= markers[number]:
            hits &= lane_bits(load(tokens, start - back) == markers[np.uintp(last - back)])
            back += 1
        found |= hits
    return found


@kernel
def _loops(test: Any, tokens: Ints, position: int, back: int) -> bool:
    end = len(tokens) - back
    for period in range(test.min_period, test.max_period + 1):
        span = max(period * test.repeats, test.min_span)
        if span > min(position - back, end):
            return False
        at, first = end - 1, end - span + period
        while at >= first and tokens[np.uintp(at)] == tokens[np.uintp(at - period)]:
            at -= 1
        if at < first:
            return True
    return False


@kernel
def force(row: Row, code: Code, number: int, past: Past) -> bool:
    """Leave the row only the tokens that a `Force` wants, if it acts. Return whether it does."""
    step = code.steps[number]
    lists, tokens = code.ids[step.lists :], past.tokens
    text = nth_list(lists, TEXT)
    written = 0 if step.is_choice else min(len(text) - 1, past.position)
    while written and not stands_at(tokens, len(tokens) - written, text[:written]):
        written -= 1
    back: Any = np.int64(0)
    while back <= written and not all_hold(code, number, past, back):
        back += 1
    if back > written:
        return False
    if written == 0 and _is_in_a_character(lists, past):
        has_waited = past.position >= LONGEST_WAIT and all_hold(code, number, past, _WAIT)
        if not has_waited:
            return False
    return _keep_only(row, text if step.is_choice else text[written : written + 1])


@lanewise
def _is_in_a_character(lists: Ints, past: Past) -> bool:
    listed, total = nth_list(lists, SPLIT_TOKENS), 0
    for back in range(min(LONGEST_WAIT, past.position, len(past.tokens))):
        token = past.tokens[-1 - back]
        lacking = nth_list(lists, LACKING)[bisect(listed, token)] if holds(listed, token) else 0
        total += lacking
        if lacking >= 0:
            break
    return total > 0


@lanewise
def _keep_only(row: Row, wanted: Ints) -> bool:
    values, is_live = row.values, False
    if has_infinity(values):
        keep_infinite(values)
    for at, token in enumerate(wanted):
        row.keys[at] = values[token] if token < len(values) else -INF
        is_live |= row.keys[at] > -INF
    if is_live:
        for token in range(len(values)):
            values[token] = -INF
        for at, token in enumerate(wanted):
            if row.keys[at] > -INF:
                values[token] = row.keys[at]
    return is_live
