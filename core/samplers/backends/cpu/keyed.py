"""Runs `Keyed`: the draw that leaves a watermark. `samplers.backends.philox` defines its hash."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.draw import just_under_log
from samplers.backends.cpu.floats import BLOCK, INF, PER_BLOCK, Ints
from samplers.backends.cpu.row import Row, candidate_blocks
from samplers.backends.cpu.vectors import (
    LANES,
    Lanes,
    any_lane,
    convert,
    high_product,
    lane,
    lane_bits,
    lane_numbers,
    load,
    prefetch,
    spread,
    store,
    where,
)
from samplers.backends.philox import (
    CONTEXT_TAG,
    KEY_STEPS,
    LEAST_NOISE,
    MOST_NOISE,
    MULTIPLIERS,
    ROUNDS,
    TOKEN_TAG,
)

_AHEAD = 512  # tokens
_Words = tuple[Lanes, Lanes, Lanes, Lanes]


@kernel
def is_repeat(step: Any, output: Ints) -> bool:
    """Return whether the context of the next token is that of a recent one."""
    count, length = len(output), step.length
    end = max(count - step.window, length)  # of the earlier context
    if end >= count:
        return False
    second = min(length, 2)  # two tokens rule out nearly every place
    last, second_last = output[count - 1], output[count - second]
    while end + LANES <= count:
        prefetch(output, end + _AHEAD)
        prefetch(output, end + _AHEAD + LANES // 2)
        differences = (load(output, end - 1) ^ last) | (load(output, end - second) ^ second_last)
        hits = lane_bits(differences == 0)
        while hits:
            if _ends_alike(output, end + trailing_zeros(hits), length):
                return True
            hits &= hits - 1
        end += LANES
    while end < count and not _ends_alike(output, end, length):
        end += 1
    return end < count


@lanewise
def _ends_alike(output: Ints, end: int, length: int) -> bool:
    back = 1
    while back <= length and output[end - back] == output[len(output) - back]:
        back += 1
    return back > length


@kernel
def draw_keyed(row: Row, step: Any, output: Ints) -> int:
    """Return the winner of a stage that has been read. Only tokens that can win are hashed."""
    stage, scale = row.stage, np.float32(row.stage.scale)
    state = _hash_context(step, output)
    key = lane(state[3], 0) ^ step.secret, (step.secret >> 32) ^ TOKEN_TAG
    winner, best = -1, LEAST_NOISE
    for block in candidate_blocks(row):
        if not any_lane(load(row.peaks, block * LANES) >= stage.low):
            continue
        for at in range(block * BLOCK, (block + 1) * BLOCK, LANES):
            x = load(row.values, at)
            gap = where((x >= stage.low) & (x <= stage.high), (x - stage.top) * scale, -INF)
            if not any_lane(gap > best - MOST_NOISE):
                continue
            u = _uniforms(lane_numbers() + at, state, key)
            hits = lane_bits(gap - just_under_log(spread(np.float32(1)) - u) > best)
            while hits:
                number, hits = trailing_zeros(hits), hits & (hits - 1)
                score = lane(gap, number) - math.log(-math.log(np.float64(lane(u, number))))
                if score > best:
                    winner, best = at + number, score
    return winner


@kernel
def narrow_to(row: Row, token: int) -> None:
    """Leave one token live in a stage. Only the tokens that tie with it need to be written."""
    stage, value = row.stage, row.values[token]
    for block in candidate_blocks(row):
        if any_lane(load(row.peaks, block * LANES) >= value):
            for part in range(PER_BLOCK):
                at = block * BLOCK + part * LANES
                x = load(row.values, at)
                if any_lane(x == value):
                    store(row.values, at, where(x == value, -INF, x))
    row.values[token] = stage.low = stage.high = stage.top = value
    stage.packed_low = INF


@lanewise
def _hash_context(step: Any, output: Ints) -> _Words:
    zeros = spread(np.int32(0))
    a, b, c, d = zeros + CONTEXT_TAG, zeros + step.length, zeros, zeros
    for offset in range(0, step.length, 4):
        a, b, c, d = _philox(
            (
                a ^ _context_word(output, step.length, offset),
                b ^ _context_word(output, step.length, offset + 1),
                c ^ _context_word(output, step.length, offset + 2),
                d ^ _context_word(output, step.length, offset + 3),
            ),
            (step.secret ^ offset, step.secret >> 32),
        )
    return a, b, c, d


@lanewise
def _context_word(output: Ints, length: int, place: int) -> int:
    if place >= length:
        return -1 - place % 4
    at = len(output) - length + place
    return output[at] if at >= 0 else -1


@lanewise
def _uniforms(tokens: Lanes, state: _Words, key: tuple[int, int]) -> Lanes:
    a, b, c, d = _philox((tokens >> 2, state[0], state[1], state[2]), key)
    is_even = (tokens & 1) == 0
    words = where((tokens & 2) == 0, where(is_even, a, b), where(is_even, c, d))
    return convert((words >> 8) + 1, np.float32) * (2.0**-24 - 2.0**-48)


@lanewise
def _philox(counter: _Words, key: tuple[int, int]) -> _Words:
    a, b, c, d = counter
    for turn in range(ROUNDS):
        a, b, c, d = (
            high_product(c, MULTIPLIERS[1]) ^ b ^ (key[0] + turn * KEY_STEPS[0]),
            c * MULTIPLIERS[1],
            high_product(a, MULTIPLIERS[0]) ^ d ^ (key[1] + turn * KEY_STEPS[1]),
            a * MULTIPLIERS[0],
        )
    return a, b, c, d
