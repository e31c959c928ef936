"""Random numbers and the draw, as `samplers.backends.randomness` defines them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import BLOCK, INF, LOWEST, Floats, smaller
from samplers.backends.cpu.row import Row, shift_of
from samplers.backends.cpu.vectors import (
    LANES,
    Lanes,
    any_lane,
    convert,
    lane,
    lane_bits,
    lane_numbers,
    load,
    reinterpret,
    spread,
    where,
)
from samplers.backends.cpu.weights import LN2
from samplers.backends.randomness import BELOW_ONE, MULTIPLIERS, SHIFTS

_MOST_NOISE = 33 * LN2  # no token's score exceeds its logit by more
_LEAST_NOISE = -3.0  # nor falls further short of it
_ZERO, _ONE = np.float32(0), np.float32(1)


class RngState(NamedTuple):
    """All that a draw at one position depends on, besides the logits."""

    a: Any
    b: Any
    greedy: bool


@kernel
def rng_at(key: tuple[int, int], position: int, greedy: bool) -> RngState:
    a = _mix(spread(np.int32(key[0] + position)))
    return RngState(lane(a, 0), lane(_mix(a + key[1]), 0), greedy)


@lanewise
def uniform(rng: RngState, counters: Lanes) -> Lanes:
    words = _mix(_mix(counters + rng.a) + rng.b)
    return smaller((convert(words >> 1, np.float32) + 0.5) * 2.0**-31, BELOW_ONE)


@lanewise
def _mix(words: Lanes) -> Lanes:
    words = (words ^ (words >> SHIFTS[0])) * MULTIPLIERS[0]
    words = (words ^ (words >> SHIFTS[1])) * MULTIPLIERS[1]
    return words ^ (words >> SHIFTS[2])


class Survivors(NamedTuple):
    """The values from `low` to `high`, each of which has the logit `(value - shift) * scale`."""

    low: Any
    high: Any
    shift: Any
    scale: Any


@kernel
def draw(values: Floats, peaks: Floats, top: Any, rng: RngState) -> int:
    """Return a token drawn from logits. `top` is the largest, and may be `+inf`."""
    return _gumbel_max(values, peaks, top, rng, Survivors(LOWEST, INF, _ZERO, _ONE))


@kernel
def draw_from_stage(row: Row, rng: RngState) -> int:
    """Return the token that `draw` would give once the stage had been written."""
    stage = row.stage
    live = Survivors(stage.low, stage.high, shift_of(stage), np.float32(stage.scale))
    return _gumbel_max(row.values, row.peaks, (stage.top - live.shift) * live.scale, rng, live)


@lanewise
def _gumbel_max(values: Floats, peaks: Floats, top: Any, rng: RngState, live: Survivors) -> int:
    winner, best = -1, _LEAST_NOISE
    for start in range(0, len(values), BLOCK):
        peak = load(peaks, start // BLOCK * LANES)
        least = top if rng.greedy else max(top + best - _MOST_NOISE, LOWEST)
        if not any_lane((peak >= live.low) & ((peak - live.shift) * live.scale >= least)):
            continue
        for at in range(start, start + BLOCK, LANES):
            value = load(values, at)
            is_live = (value >= live.low) & (value <= live.high)
            x = where(is_live, (value - live.shift) * live.scale, -INF)
            if rng.greedy:
                if any_lane(x == top):
                    return at + trailing_zeros(lane_bits(x == top))
                continue
            gap = where(x == top, 0.0, x - top)
            u = uniform(rng, lane_numbers() + at)
            # Read as an integer, a float is a little under its own logarithm, so few lanes pass.
            log_u = (convert(reinterpret(u, np.int32), np.float32) * 2.0**-23 - 127.01) * LN2
            bounds = gap - log_u
            if any_lane(bounds > best):
                for number in range(LANES):
                    if lane(bounds, number) > best:
                        wait = -math.log1p(-np.float64(lane(u, number)))
                        score = lane(gap, number) - math.log(wait)
                        if score > best:
                            winner, best = at + number, score
    return winner
