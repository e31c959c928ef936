"""Primitives that drop tokens. Each narrows the interval of an open stage."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samplers.backends.cpu.compiling import kernel
from samplers.backends.cpu.floats import HIGHEST, INF, LOWEST, Ints
from samplers.backends.cpu.row import Row, pack, shift_of, survivors, weigh, write
from samplers.backends.cpu.selection import Ranking, find_edge, nth_best
from samplers.backends.cpu.statistics import count_and_deviation, scan, scan_and_weigh
from samplers.backends.cpu.weights import curve_of
from samplers.backends.encoding import MEAN, TOP, TOTAL

_EPSILON = float(np.finfo(np.float32).eps)


@kernel
def keep_from(row: Row, low: Any, min_keep: int) -> None:
    """Keep the values of `low` or more, and the best `min_keep`."""
    row.stage.low = max(row.stage.low, min(low, nth_best(row, min_keep)))


@kernel
def floor(row: Row, step: Any) -> Any:
    """Return the lowest value that a `Floor` keeps."""
    stage, gap = row.stage, step.offset
    if step.deviation != 0:
        gap += step.deviation * stage.scale * count_and_deviation(survivors(row), stage.top)[1]
    if step.needs > TOP:
        total, mean = weigh(row, step.needs)
        log_total = math.log(total)
        gap += (1 - step.best) * log_total + step.entropy * (log_total - mean)
        if step.collision != 0:
            _, squares, _ = scan_and_weigh(
                survivors(row), row.keys, 2 * stage.scale, np.bool_(False)
            )
            gap += step.collision * (math.log(squares) - 2 * log_total)
        gap = min(gap, step.cap + log_total)
    return value_at(stage, gap)


@kernel
def mass_edge(row: Row, mass: float) -> Any:
    stage = row.stage
    total, _ = weigh(row, TOTAL)
    if mass * total <= 1:  # the best token is enough, as it often is
        return stage.top
    return find_edge(row, Ranking(INF, stage.top, curve_of(stage.scale)), mass * total, total)


@kernel
def keep_typical(row: Row, mass: float, min_keep: int) -> None:
    stage = row.stage
    total, mean = weigh(row, MEAN)
    centre = np.float32(max(stage.top + mean / stage.scale, LOWEST))
    edge = find_edge(row, Ranking(centre, stage.top, curve_of(stage.scale)), mass * total, total)
    if min_keep > 1:
        by_count = Ranking(centre, stage.top, curve_of(0.0))
        edge = min(edge, find_edge(row, by_count, float(min_keep), 0.0))
    # The edge mirrored back, and moved outwards by what float32 may have rounded off a key.
    radius = np.float64(centre) - edge
    high = centre + radius + (radius + abs(edge)) * (_EPSILON / 2)
    stage.low = max(stage.low, edge)
    if edge > LOWEST and high < stage.top:
        nearest = np.float32(high)  # rounding up would let in a value that is not at the edge
        stage.high = nearest if nearest <= high else np.nextafter(nearest, LOWEST)
        stage.top = scan(survivors(row), row.keys)


@kernel
def ceiling(row: Row, step: Any, protected: Ints) -> None:
    stage, values = row.stage, row.values
    total, _ = weigh(row, TOTAL)
    if step.threshold * total > 1:
        return
    pivot = stage.top
    for at in range(pack(row, value_at(stage, np.log(step.threshold * total)))):
        pivot = min(pivot, row.packed[at])
    saved, top, high = 0, pivot, stage.high
    for token in protected:
        if 0 <= token < len(values) and pivot < values[token] <= high:
            row.marked[saved], top = token, max(top, values[token])
            saved += 1
    stage.high = pivot
    if step.min_keep > saved + 1 and saved + pack(row, LOWEST) < step.min_keep:
        stage.high, stage.packed_low = high, INF
        return
    stage.top = top
    if saved:  # the survivors are no longer an interval
        shift, scale = shift_of(stage), np.float32(stage.scale)
        for at in range(saved):
            row.keys[at] = (values[row.marked[at]] - shift) * scale
        write(row)
        for at in range(saved):
            values[row.marked[at]] = row.keys[at]


@kernel
def value_at(stage: Any, gap: float) -> Any:
    """Return the lowest value whose logit is at least the best one plus `gap`."""
    exact = stage.top + min(gap, 0.0) * (1 + _EPSILON / 2) / stage.scale
    if not exact > LOWEST:
        return LOWEST
    value = np.float32(exact)
    return value if value >= exact else np.nextafter(value, HIGHEST)
