"""Passes that read whole blocks of values, and sum over the live ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import BLOCK, INF, PER_BLOCK, Floats, larger
from samplers.backends.cpu.vectors import (
    LANES,
    Lanes,
    any_lane,
    convert,
    count_lanes,
    load,
    max_lane,
    prefetch,
    spread,
    store,
    sum_lanes,
    where,
)
from samplers.backends.cpu.weights import LN2, Curve, curve_of, gap_of, weight_of

_RUN = 8  # blocks summed in float32 before going into float64, which keeps a long tail
_AHEAD = 2048  # values; memory then works while the arithmetic does


@lanewise
def peak_of(values: Floats, block: int) -> Lanes:
    """Return the lane-wise maximum of a block. NaN counts as `-inf`."""
    peak = spread(-INF)
    for part in range(PER_BLOCK):
        peak = larger(load(values, block * BLOCK + part * LANES), peak)
    return peak


@kernel
def scan(values: Floats, peaks: Floats) -> Any:
    """Fill in `peaks` and return the largest value."""
    top = spread(-INF)
    for block in range(len(values) // BLOCK):
        peak = peak_of(values, block)
        store(peaks, block * LANES, peak)
        top = larger(peak, top)
    return max_lane(top)


@kernel
def scan_and_weigh(
    values: Floats, peaks: Floats, scale: float, wants_mean: Any
) -> tuple[Any, float, float]:
    """Fill in `peaks`, and return the largest value, the total weight and, if wanted, the mean gap.

    The mean gap is the expected `logit - best logit`.
    """
    curve, top, blocks = curve_of(scale), -INF, len(values) // BLOCK
    totals = moments = spread(0.0)
    for first in range(0, blocks, _RUN):
        last, peak = min(first + _RUN, blocks), spread(-INF)
        for block in range(first, last):
            block_peak = peak_of(values, block)
            store(peaks, block * LANES, block_peak)
            peak = larger(block_peak, peak)
        if any_lane(peak > top):  # the sums so far are restated relative to the new best
            fall = max(np.float64(top) - max_lane(peak), 2.0 * curve.least_gap)
            top, factor = max_lane(peak), math.exp(fall * curve.rate * LN2)
            totals, moments = totals * factor, (moments + totals * fall) * factor
        if wants_mean:
            total, moment = _weigh_blocks(values, first, last, top, curve)
            moments += convert(moment, np.float64)
        else:  # inlined, so that the work for the unused sum is left out
            total, _ = _weigh_blocks(values, first, last, top, curve)
        totals += convert(total, np.float64)
    return top, sum_lanes(totals), scale * sum_lanes(moments) / sum_lanes(totals)


@lanewise
def _weigh_blocks(
    values: Floats, first: int, last: int, top: Any, curve: Curve
) -> tuple[Lanes, Lanes]:
    total = other = moment = spread(np.float32(0))
    for block in range(first, last):
        for part in range(PER_BLOCK):
            at = block * BLOCK + part * LANES
            prefetch(values, at + _AHEAD)
            gap = gap_of(load(values, at), top, curve)
            weight = weight_of(gap, curve)
            total, other = other, total + weight  # two sums, so that neither waits for its last add
            moment += weight * gap
    return total + other, moment


@kernel
def count_and_deviation(values: Floats, top: Any) -> tuple[int, float]:
    count, gaps, squares = 0, spread(0.0), spread(0.0)
    for at in range(0, len(values), LANES):
        x = load(values, at)
        gap = convert(where(x > -INF, x, top), np.float64) - top
        count += count_lanes(x > -INF)
        gaps += gap
        squares += gap * gap
    mean = sum_lanes(gaps) / count
    return count, math.sqrt(max(sum_lanes(squares) / count - mean * mean, 0.0))
