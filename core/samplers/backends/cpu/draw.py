"""Random numbers and the draw, as `samplers.backends.randomness` defines them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import BLOCK, LOWEST, Floats, smaller
from samplers.backends.cpu.vectors import (
    LANES,
    Lanes,
    any_lane,
    convert,
    lane,
    lane_numbers,
    load,
    reinterpret,
    spread,
    where,
)
from samplers.backends.cpu.weights import LN2
from samplers.backends.randomness import BELOW_ONE, MULTIPLIERS, SHIFTS

_MOST_LUCK = 33 * LN2  # no token's score exceeds its logit by more
_LEAST_LUCK = -3.0  # nor falls further short of it


class Dice(NamedTuple):
    """All that a draw at one position depends on, besides the logits."""

    a: Any
    b: Any
    greedy: bool


@kernel
def dice_at(key: tuple[int, int], position: int, greedy: bool) -> Dice:
    a = _mix(spread(np.int32(key[0] + position)))
    return Dice(lane(a, 0), lane(_mix(a + key[1]), 0), greedy)


@lanewise
def uniform(dice: Dice, counters: Lanes) -> Lanes:
    words = _mix(_mix(counters + dice.a) + dice.b)
    return smaller((convert(words >> 1, np.float32) + 0.5) * 2.0**-31, BELOW_ONE)


@lanewise
def _mix(words: Lanes) -> Lanes:
    words = (words ^ (words >> SHIFTS[0])) * MULTIPLIERS[0]
    words = (words ^ (words >> SHIFTS[1])) * MULTIPLIERS[1]
    return words ^ (words >> SHIFTS[2])


@kernel
def draw(values: Floats, peaks: Floats, top: Any, dice: Dice) -> int:
    """The token that wins the race. `top` is the largest value, and may be `+inf`."""
    if dice.greedy:
        return _first_at(values, top)
    winner, best = -1, _LEAST_LUCK
    for start in range(0, len(values), BLOCK):
        low = max(top + best - _MOST_LUCK, LOWEST)
        if not any_lane(load(peaks, start // BLOCK * LANES) >= low):
            continue
        for at in range(start, start + BLOCK, LANES):
            x = load(values, at)
            gap = where(x == top, 0.0, x - top)
            u = uniform(dice, lane_numbers() + at)
            # Read as an integer, a float is a little under its own logarithm, so few lanes pass.
            log_u = (convert(reinterpret(u, np.int32), np.float32) * 2.0**-23 - 127.01) * LN2
            hopes = gap - log_u
            if any_lane(hopes > best):
                for number in range(LANES):
                    if lane(hopes, number) > best:
                        wait = -math.log1p(-np.float64(lane(u, number)))
                        score = lane(gap, number) - math.log(wait)
                        if score > best:
                            winner, best = at + number, score
    return winner


@kernel
def _first_at(values: Floats, top: Any) -> int:
    token = 0
    while not any_lane(load(values, token) == top):
        token += LANES
    while values[token] != top:
        token += 1
    return token
