"""Cuts that depend on the gaps between neighbouring ranks, and so need the best values sorted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import LOWEST, Floats, Ints
from samplers.backends.cpu.row import Row, pack, weigh
from samplers.backends.cpu.selection import nth_best
from samplers.backends.encoding import TOTAL
from samplers.primitives import FLAT_CURVE

_DIGIT, _WIDE_DIGIT, _MANY = 8, 11, 4096  # bits, bits and values
_SMALL_GAP = 2**-10  # below it, four terms of the series for exp are exact in float64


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
            gap = (np.float64(ranked[rank - 1]) - ranked[rank]) * stage.scale
            if gap < _SMALL_GAP:  # as nearly all are in a long list
                next_fall = weight * (gap - gap * gap * (1 / 2 - gap * (1 / 6 - gap * (1 / 24))))
            else:
                next_fall = weight - math.exp((np.float64(ranked[rank]) - stage.top) * stage.scale)
            if rank > 1:
                bends[rank - 2] = abs(fall - next_fall)
                total += bends[rank - 2]
            weight, fall = weight - next_fall, next_fall
        is_whole = count < wanted or (count > 2 * wanted and count == pack(row, LOWEST))  # by ties
        most = total if is_whole else total + fall + 2 * weight  # with the rest's bends
        if most <= flat:
            return LOWEST
        last = _count_within(bends, count - 2, share * total)
        is_settled = last < count - 2 and last == _count_within(bends, count - 2, share * most)
        if is_whole or (is_settled and total > flat):
            return ranked[min(last, count - 3)]
        wanted = 4 * count if 16 * count < len(row.values) else len(row.values) + 1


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
    edge = nth_best(row, wanted)
    count, above = pack(row, edge), 0
    # Wide digits save a pass over many values, but their table takes long to clear for a few.
    width = _WIDE_DIGIT if count > _MANY else _DIGIT
    passes = (32 + width - 1) // width
    source = row.weights if passes % 2 else row.keys
    for at in range(count):  # the ties at the edge need no sorting, and may be the whole row
        source[np.uintp(above)] = row.packed[at]
        above += row.packed[at] > edge
    for done in range(passes):
        target = row.keys if (passes - done) % 2 else row.weights
        _sort_by_digit(source, target, above, done * width, 1 << width, row.marked)
        source = target
    for at in range(above, count):
        row.keys[at] = edge
    return count


@kernel
def _sort_by_digit(
    source: Floats, target: Floats, count: int, shift: int, digits: int, places: Ints
) -> None:
    """Make one pass of a radix sort, in descending order."""
    for digit in range(digits + 1):
        places[digit] = 0
    for at in range(count):
        places[_digit(source[at], shift, digits) + np.uintp(1)] += 1
    for digit in range(digits):
        places[digit + 1] += places[digit]
    for at in range(count):
        own = _digit(source[at], shift, digits)
        target[np.uint32(places[own])] = source[at]
        places[own] += 1


@lanewise
def _digit(value: Any, shift: int, digits: int) -> Any:
    bits = np.float32(value).view(np.int32)
    return np.uintp((np.uint32(bits if bits < 0 else bits ^ 0x7FFFFFFF) >> shift) & (digits - 1))


@kernel
def _count_within(terms: Floats, count: int, limit: float) -> int:
    """Return how many of the running sums are at most `limit`."""
    total = 0.0
    for at in range(count):
        total += terms[at]
        if total > limit:
            return at
    return count
