"""Primitives that draw the token themselves. Each returns the new value of its number."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samplers.backends.cpu.compiling import kernel
from samplers.backends.cpu.cuts import value_at
from samplers.backends.cpu.draw import RngState, draw, scan_and_draw
from samplers.backends.cpu.floats import BLOCK, HIGHEST, INF, LOWEST, PER_BLOCK, larger
from samplers.backends.cpu.row import Row, find_all_peaks, shift_of, start_stage, weigh, write
from samplers.backends.cpu.statistics import scan
from samplers.backends.cpu.vectors import LANES, any_lane, load, spread, store, where
from samplers.backends.cpu.weights import LN2, curve_of, gap_of, weight_of
from samplers.backends.encoding import TOTAL
from samplers.primitives import NEAR_SHARPNESS, NEAR_WIDTH


@kernel
def draw_under_surprise(row: Row, step: Any, limit: float, rng: RngState) -> Any:
    stage = row.stage
    stage.low = max(stage.low, value_at(stage, math.log(weigh(row, TOTAL)[0]) - limit * LN2))
    log_total = math.log(weigh(row, TOTAL)[0])
    top = (stage.top - shift_of(stage)) * np.float32(stage.scale)
    write(row)
    token = draw(row.values, row.peaks, scan(row.values, row.peaks), rng)
    surprise = (log_total - (row.values[token] - top)) / LN2
    stage.logprob -= surprise * LN2
    _keep_only(row, token, row.values[token])
    return min(max(limit - step.rate * (surprise - step.target), LOWEST), HIGHEST)


@kernel
def draw_near_probability(row: Row, step: Any, average: float, rng: RngState) -> float:
    stage, curve, scores = row.stage, curve_of(row.stage.scale), row.keys[: len(row.values)]
    find_all_peaks(row)
    total, _ = weigh(row, TOTAL)
    aim = spread(np.float32(min(max(2 * step.target - average, 0.0), 1.0)))
    for block in range(len(row.values) // BLOCK):
        is_live = any_lane(load(row.peaks, block * LANES) >= stage.low)
        for part in range(PER_BLOCK):
            at, score = block * BLOCK + part * LANES, spread(-INF)
            if is_live:
                x = load(row.values, at)
                p = weight_of(gap_of(x, stage.top, curve), curve) * (1 / total)
                distance = larger(p - aim, aim - p) * (1 / NEAR_WIDTH)
                score = distance * distance * -NEAR_SHARPNESS / (distance + 1.0)
                score = where((x >= stage.low) & (x <= stage.high), score, -INF)
            store(scores, at, score)
    token = scan_and_draw(row, scores, rng)
    value = row.values[token]
    drawn = math.exp((np.float64(value) - stage.top) * stage.scale) / total
    _keep_only(row, token, max((value - shift_of(stage)) * np.float32(stage.scale), LOWEST))
    return average + step.rate * (drawn - average)


@kernel
def _keep_only(row: Row, token: int, logit: Any) -> None:
    for at in range(0, len(row.values), LANES):
        store(row.values, at, spread(-INF))
    row.values[token] = logit
    start_stage(row.stage)
