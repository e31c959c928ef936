"""Cuts that depend on the gaps between neighbouring ranks, and so need the best values sorted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samplers.backends.cpu.compiling import kernel
from samplers.backends.cpu.floats import LOWEST, Floats, Ints
from samplers.backends.cpu.row import Row, pack, weigh
from samplers.backends.cpu.selection import nth_best
from samplers.backends.encoding import TOTAL
from samplers.primitives import FLAT_CURVE

_DIGITS = 256


@kernel
def curvature_edge(row: Row, share: float) -> Any:
    """Sort more and more of the best values, until the rest cannot move the cut."""
    stage, ranked, bends = row.stage, row.keys, row.weights
    flat = FLAT_CURVE * weigh(row, TOTAL)[0]
    wanted = 64
    while True:
        count = sort_best(row, wanted)
        total, weight, fall = 0.0, 1.0, 0.0
        for rank in range(1, count):
            next_fall = weight - math.exp((np.float64(ranked[rank]) - stage.top) * stage.scale)
            if rank > 1:
                bends[rank - 2] = abs(fall - next_fall)
                total += bends[rank - 2]
            weight, fall = weight - next_fall, next_fall
        most = total if count < wanted else total + fall + 2 * weight  # with the rest's bends
        if most <= flat:
            return LOWEST
        last = _count_within(bends, count - 2, share * total)
        is_settled = last < count - 2 and last == _count_within(bends, count - 2, share * most)
        if count < wanted or (is_settled and total > flat):
            return ranked[min(last, count - 3)]
        wanted = 4 * count


@kernel
def entropy_edge(row: Row, share: float, among: int) -> Any:
    stage, ranked, terms = row.stage, row.keys, row.weights
    count = min(sort_best(row, among), among)
    if count < 2:
        return stage.top
    # Terms are in units of the second token's weight, or they would underflow on a peaked row.
    weights = 0.0
    for rank in range(1, count):
        terms[rank] = math.exp((np.float64(ranked[rank]) - ranked[1]) * stage.scale)
        weights += terms[rank]
    rest = max(weights * math.exp((np.float64(ranked[1]) - stage.top) * stage.scale), 1e-300)
    log_total = math.log1p(rest)
    terms[0] = total = weights * log_total / rest
    for rank in range(1, count):
        terms[rank] *= min(log_total + (stage.top - np.float64(ranked[rank])) * stage.scale, 1e30)
        total += terms[rank]
    return ranked[max(_count_within(terms, count, share * total), 1) - 1]


@kernel
def sort_best(row: Row, wanted: int) -> int:
    """Sort the best `wanted` values and their ties into `row.keys`, and return their number."""
    count = pack(row, nth_best(row, wanted))
    source, target = row.packed, row.weights
    for shift in range(0, 32, 8):
        _sort_by_byte(source, target, count, shift, row.marked)
        source, target = target, (row.keys if shift % 16 == 0 else row.weights)
    return count


@kernel
def _sort_by_byte(source: Floats, target: Floats, count: int, shift: int, places: Ints) -> None:
    """One pass of a radix sort, in descending order."""
    for digit in range(_DIGITS + 1):
        places[digit] = 0
    for at in range(count):
        places[_digit(source[at], shift) + 1] += 1
    for digit in range(_DIGITS):
        places[digit + 1] += places[digit]
    for at in range(count):
        digit = _digit(source[at], shift)
        target[places[digit]] = source[at]
        places[digit] += 1


@kernel
def _digit(value: Any, shift: int) -> Any:
    bits = np.float32(value).view(np.int32)
    return ((bits if bits < 0 else bits ^ 0x7FFFFFFF) >> shift) & (_DIGITS - 1)


@kernel
def _count_within(terms: Floats, count: int, limit: float) -> int:
    """How many of the running sums are at most `limit`."""
    total = 0.0
    for at in range(count):
        total += terms[at]
        if total > limit:
            return at
    return count
