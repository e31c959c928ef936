"""Random numbers and the draw, as `samplers.backends.randomness` defines them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import BLOCK, INF, LOWEST, PER_BLOCK, Floats, smaller
from samplers.backends.cpu.row import Row, add_logprob, candidate_blocks, shift_of
from samplers.backends.cpu.statistics import scan, scan_and_weigh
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
_NO: Any = np.bool_(False)  # numba would compile a function anew for a Python constant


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


@lanewise
def just_under_log(x: Lanes) -> Lanes:
    """Return a close lower bound on `ln x`, which is nearly the float's bits as an integer."""
    return (convert(reinterpret(x, np.int32), np.float32) * 2.0**-23 - 127.01) * LN2


@kernel
def draw(values: Floats, peaks: Floats, top: Any, rng: RngState) -> int:
    """Return a token drawn from logits. `top` is the largest, and may be `+inf`."""
    winner, best = -1, _LEAST_NOISE
    for start in range(0, len(values), BLOCK):
        if any_lane(load(peaks, start // BLOCK * LANES) >= _least_to_win(top, best, rng)):
            for at in range(start, start + BLOCK, LANES):
                winner, best = _compete(load(values, at), at, top, rng, winner, best)
    return winner


@kernel
def draw_from_stage(row: Row, rng: RngState) -> int:
    """Return the token that `draw` would give once the stage had been written."""
    stage, winner, best = row.stage, -1, _LEAST_NOISE
    low, high, shift, scale = stage.low, stage.high, shift_of(stage), np.float32(stage.scale)
    top = (stage.top - shift) * scale
    for block in candidate_blocks(row):
        peak = load(row.peaks, block * LANES)
        if not any_lane((peak >= low) & ((peak - shift) * scale >= _least_to_win(top, best, rng))):
            continue
        live_parts = 0  # as bits, since a branch on each would often be mispredicted
        for part in range(PER_BLOCK):
            live_parts |= any_lane(load(row.values, block * BLOCK + part * LANES) >= low) << part
        while live_parts:
            at = block * BLOCK + trailing_zeros(live_parts) * LANES
            value, live_parts = load(row.values, at), live_parts & (live_parts - 1)
            x = where((value >= low) & (value <= high), (value - shift) * scale, -INF)
            winner, best = _compete(x, at, top, rng, winner, best)
    add_logprob(row, winner)
    return winner


@kernel
def scan_and_draw(row: Row, logits: Floats, rng: RngState) -> int:
    """Return a token drawn from logits that have no peaks yet, or -1 if none is live."""
    if not row.stage.wants_logprob:
        top = scan(logits, row.peaks)
        return draw(logits, row.peaks, top, rng) if top > -INF else -1
    top, total, _ = scan_and_weigh(logits, row.peaks, 1.0, _NO)
    if top == -INF:
        return -1
    token, gap = draw(logits, row.peaks, top, rng), 0.0
    if top < INF:
        gap = np.float64(logits[token]) - top
    else:
        total = 0.0
        for value in logits:
            total += value == INF
    row.stage.logprob += gap - math.log(total)
    return token


@lanewise
def _least_to_win(top: Any, best: float, rng: RngState) -> Any:
    """Return a logit under which no token can beat the score `best`."""
    return max(top + best - _MOST_NOISE, LOWEST) if not rng.greedy else top


@lanewise
def _compete(
    x: Lanes, first: int, top: Any, rng: RngState, winner: int, best: float
) -> tuple[int, float]:
    """Return the Gumbel-max winner and its score, after the tokens from `first` have had a turn."""
    if rng.greedy:
        is_first = winner < 0 and any_lane(x == top)
        return (first + trailing_zeros(lane_bits(x == top)) if is_first else winner), best
    gap = where(x == top, 0.0, x - top)
    u = uniform(rng, lane_numbers() + first)
    bounds = gap - just_under_log(u)  # on the scores. Few lanes pass it
    if any_lane(bounds > best):
        for number in range(LANES):
            if lane(bounds, number) > best:
                score = lane(gap, number) - math.log(-math.log1p(-np.float64(lane(u, number))))
                if score > best:
                    winner, best = first + number, score
    return winner, best
