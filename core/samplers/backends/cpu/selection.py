"""Finds where a running sum down the ranks reaches a target, without sorting.

It guesses a range that holds the answer, and then checks the guess against exact sums. A bad guess
costs time and never changes the result.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import BLOCK, INF, LOWEST, NAN, PER_BLOCK, Floats, larger, smaller
from samplers.backends.cpu.row import Row, find_all_peaks, is_cut, pack
from samplers.backends.cpu.vectors import (
    LANES,
    Lanes,
    append,
    convert,
    count_lanes,
    lane_numbers,
    load,
    spread,
    store,
    sum_lanes,
    where,
)
from samplers.backends.cpu.weights import Curve, curve_of, gap_of, weight_of

SAMPLE = 1024  # at most this many tokens show the tail's shape
_SLOTS = 256  # maxima of interleaved parts of the row
_HEAD = 96  # about this many best tokens are tried first, if the slots weigh too little
_FEW = 2048  # up to this many values, a guess saves nothing
_LEAST_SPACING = 97  # between sampled tokens; a prime, so that it follows no pattern in the row
_MARGIN = 3.0  # standard errors on either side of a guess


class Ranking(NamedTuple):
    """Tokens rank by nearness to `centre`, and weigh what `curve` gives for their gap to `top`.

    A token's key is its value, mirrored in `centre` if it lies above. Higher keys rank first.
    """

    centre: Any
    top: Any
    curve: Curve


@kernel
def find_edge(row: Row, ranking: Ranking, target: float, total: float) -> Any:
    """Return the highest key such that the live tokens from it up weigh `target`, or `LOWEST`.

    `total` is about the weight of all live tokens, or 0 if unknown. It serves only the guess.
    """
    stage, lower, upper, is_dense = row.stage, LOWEST, INF, False
    is_few = stage.packed_low <= stage.low and stage.packed_count <= _FEW
    if not is_few and len(row.values) > _FEW:
        head_low = max(_head_bound(row, ranking, target), stage.low)
        _, count = _split(row, row.packed, pack(row, head_low), ranking, head_low, INF)
        edge = _select(row, _list(row, ranking, count), target)
        if edge > -INF:
            return edge
        if head_low > stage.low:
            lower, upper, is_dense = _bracket(row, ranking, target, total)
    while True:
        if is_dense and not is_cut(stage):  # packing would drop too little to pay
            above, count = _split(row, row.values, len(row.values), ranking, lower, upper)
        else:
            above, count = _split(row, row.packed, pack(row, lower), ranking, lower, upper)
        if above >= target and upper < INF:
            upper = INF
            continue
        edge = _select(row, _list(row, ranking, count), target - above)
        if edge > -INF or lower == LOWEST:
            return max(edge, LOWEST)
        negligible = _negligible(row, ranking, total - target)
        lower = negligible if negligible < lower else LOWEST


@kernel
def _head_bound(row: Row, ranking: Ranking, target: float) -> Any:
    """Return a first guess at a value under the edge.

    The slots are tokens too. If they alone weigh enough, the edge lies no lower than theirs.
    """
    find_all_peaks(row)
    peaks = len(row.values) // PER_BLOCK
    _fill_slots(row, peaks)
    bound = _select(row, _list(row, ranking, _SLOTS), target)
    return bound if bound > -INF else nth_slot(row, peaks, float(_HEAD))


@lanewise
def _negligible(row: Row, ranking: Ranking, dropped: float) -> Any:
    """Return a value so low that all the tokens under it cannot weigh as much as is dropped."""
    if dropped <= 0:
        return LOWEST
    gap = math.log2(dropped / len(row.values)) / ranking.curve.rate
    return np.float32(max(ranking.top + gap, LOWEST))


@kernel
def nth_best(row: Row, rank: int) -> Any:
    """Return the value at `rank`, counted from 1, or `LOWEST` if fewer tokens are live."""
    if rank <= 1:
        return row.stage.top
    return find_edge(row, Ranking(INF, row.stage.top, curve_of(0.0)), float(rank), 0.0)


@kernel
def nth_slot(row: Row, peaks: int, rank: float) -> Any:
    """Return a value that `rank` of the first `peaks` reach, and seldom many more, or `-inf`."""
    _fill_slots(row, peaks)
    for slot in range(0, _SLOTS, LANES):
        store(row.weights, slot, spread(np.float32(1)))
    return _select(row, _SLOTS, rank)


@kernel
def _fill_slots(row: Row, peaks: int) -> None:
    for slot in range(0, _SLOTS, LANES):
        peak = spread(-INF)
        for at in range(slot, peaks, _SLOTS):
            peak = larger(load(row.peaks, at), peak)
        store(row.keys, slot, peak)


@lanewise
def _key(x: Lanes, ranking: Ranking) -> Lanes:
    centre = spread(ranking.centre)
    return smaller(centre + (centre - x), x) if ranking.centre < INF else x


@lanewise
def _weight(x: Lanes, ranking: Ranking) -> Lanes:
    return weight_of(gap_of(x, ranking.top, ranking.curve), ranking.curve)


@kernel
def _split(
    row: Row, values: Floats, size: int, ranking: Ranking, lower: Any, upper: Any
) -> tuple[float, int]:
    """Weigh the values with keys above `upper`; copy those from `lower` to it into `row.keys`."""
    above, count = spread(0.0), 0
    for start in range(0, size, BLOCK):
        block_above = spread(np.float32(0))
        for part in range(PER_BLOCK):
            x = load(values, start + part * LANES)
            key = _key(x, ranking)
            if upper < INF:
                block_above += where(key > upper, _weight(x, ranking), 0.0)
            count = append(row.keys, count, x, (key >= lower) & (key <= upper))
        above += convert(block_above, np.float64)
    return sum_lanes(above), count


@kernel
def _list(row: Row, ranking: Ranking, count: int) -> int:
    """Turn the values in `row.keys` into keys and weights."""
    store(row.keys, count, spread(-INF))
    for at in range(0, count, LANES):
        x = load(row.keys, at)
        store(row.keys, at, _key(x, ranking))
        store(row.weights, at, _weight(x, ranking))
    return count


@kernel
def _select(row: Row, count: int, target: float) -> Any:
    """Return the key at which the weights reach `target`, or `-inf`. It is a quickselect."""
    keys, weights, edge, seed = row.keys, row.weights, -INF, 0
    while count:
        store(keys, count, spread(NAN))
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        pivot = _median(keys[0], keys[count - 1], keys[seed * count >> 31])
        lanes = spread(0.0)
        for at in range(0, count, LANES):
            lanes += convert(where(load(keys, at) >= pivot, load(weights, at), 0.0), np.float64)
        reached = sum_lanes(lanes)
        if reached >= target:
            edge, after, before = pivot, pivot, INF
        else:
            target, after, before = target - reached, -INF, pivot
        size, count = count, 0
        for at in range(0, size, LANES):
            key = load(keys, at)
            inside = (key > after) & (key < before)
            append(weights, count, load(weights, at), inside)
            count = append(keys, count, key, inside)
    return edge


@lanewise
def _median(a: Any, b: Any, c: Any) -> Any:
    return max(min(a, b), min(max(a, b), c))


@kernel
def _bracket(row: Row, ranking: Ranking, target: float, total: float) -> tuple[Any, Any, bool]:
    """Return two keys that probably enclose the edge, and whether most of the row is above."""
    head = row.stage.packed_count
    size = _pack_sample(row)
    estimate, _, _ = _list_sample(row, ranking, head, size, INF)
    if total > 0:  # what is dropped is made of small terms, so the sample measures that better
        target = estimate - (total - target)
    guess = _select(row, size, target)
    _, variance, below = _list_sample(row, ranking, head, size, guess)
    margin = _MARGIN * math.sqrt(variance)
    # In a steep tail one sampled token makes the margin, which then says little about those below.
    lower, upper = _select(row, size, target + min(margin, 0.4 * (estimate - target))), INF
    if target > margin:
        _list_sample(row, ranking, head, size, INF)
        upper = _select(row, size, target - margin)
    return max(lower, LOWEST), max(upper, LOWEST), 2 * below < size - head


@lanewise
def _spacing(row: Row) -> int:
    return max(len(row.values) // SAMPLE + 1, _LEAST_SPACING)


@kernel
def _pack_sample(row: Row) -> int:
    """Add evenly spaced tokens from below the packed head to it."""
    stage, size = row.stage, row.stage.packed_count
    low, high, head_low = stage.low, stage.high, stage.packed_low
    for token in range(0, len(row.values), _spacing(row)):
        x = row.values[np.uintp(token)]
        row.packed[np.uintp(size)] = x
        size += (x >= low) & (x <= high) & (x < head_low)
    store(row.packed, size, spread(-INF))
    stage.packed_low = INF
    return size


@kernel
def _list_sample(
    row: Row, ranking: Ranking, head: int, size: int, edge: Any
) -> tuple[float, float, int]:
    """List the head and the sample, in which a token stands for many.

    Returns their weight, then the variance and the number of the sampled ones up to `edge`.
    """
    total = variance = spread(np.float32(0))
    below, stands_for = 0, _spacing(row)
    for at in range(0, size, LANES):
        x, is_sampled = load(row.packed, at), lane_numbers() >= head - at
        key, weight = _key(x, ranking), where(x > -INF, _weight(x, ranking), 0.0)
        weight = where(is_sampled, weight * stands_for, weight)
        store(row.keys, at, key)
        store(row.weights, at, weight)
        total += weight
        below += count_lanes(is_sampled & (key <= edge))
        # The square of a smaller weight is denormal, which is slow.
        counted = where(is_sampled & (key <= edge) & (weight > 1e-18), weight, 0.0)
        variance += counted * counted
    return sum_lanes(convert(total, np.float64)), sum_lanes(convert(variance, np.float64)), below
