"""Primitives that change every logit and preserve their order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samplers.backends.cpu.compiling import kernel
from samplers.backends.cpu.floats import HIGHEST, INF, TINY, smaller
from samplers.backends.cpu.row import Row, shift_of, survivors, weigh, write
from samplers.backends.cpu.statistics import count_and_deviation
from samplers.backends.cpu.vectors import LANES, load, spread, store, where
from samplers.backends.encoding import MEAN, TOP
from samplers.primitives import GREEDY_BELOW


@kernel
def scale(stage: Any, temperature: float) -> None:
    stage.scale, stage.known = min(max(stage.scale / temperature, TINY), HIGHEST), TOP


@kernel
def scale_by_entropy(row: Row, step: Any) -> None:
    stage = row.stage
    count, _ = count_and_deviation(survivors(row), stage.top)
    if count == 1:
        return
    total, mean = weigh(row, MEAN)
    evenness = min(max((math.log(total) - mean) / math.log(count), 0.0), 1.0)
    temperature = step.low + (step.high - step.low) * evenness**step.exponent
    if temperature < GREEDY_BELOW:
        stage.low = stage.top
    else:
        scale(stage, temperature)


@kernel
def bend(row: Row, step: Any) -> None:
    top = spread((row.stage.top - shift_of(row.stage)) * np.float32(row.stage.scale))
    square, cube = min(step.square, HIGHEST), min(step.cube, HIGHEST)
    write(row)
    for at in range(0, len(row.values), LANES):
        x = load(row.values, at)
        gap = smaller(top - x, HIGHEST)
        slope = smaller(gap * cube + square, HIGHEST)
        store(row.values, at, where(x > -INF, top - slope * gap * gap, x))
