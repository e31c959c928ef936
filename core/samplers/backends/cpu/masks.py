"""Applies a packed mask to a row, which the rest of its chain then finds in the cache."""

from __future__ import annotations

import numpy as np

from samplers.backends.cpu.compiling import kernel
from samplers.backends.cpu.floats import INF, Floats, Ints
from samplers.backends.cpu.vectors import (
    LANES,
    lane_bits,
    lane_numbers,
    load,
    prefetch,
    spread,
    store,
    where,
)

_AHEAD = 2048  # values


@kernel
def apply_mask(values: Floats, mask: Ints, end_token: int) -> None:
    own_bit, whole = spread(np.int32(1)) << lane_numbers(), min(len(values) // 32, len(mask))
    live_before = live_after = 0
    for word in range(whole):
        if live_after and mask[word] == -1:
            continue
        for shift in range(0, 32, LANES):
            bits, x = mask[word] >> shift, load(values, 32 * word + shift)
            prefetch(values, 32 * word + shift + _AHEAD)
            store(values, 32 * word + shift, where((own_bit & bits) > 0, x, -INF))
            live = lane_bits(x > -INF)
            live_before, live_after = live_before | live, live_after | (live & bits)
    for token in range(32 * whole, len(values)):
        live = int(values[token] > -INF)
        live_before |= live
        if token < 32 * len(mask) and mask[token >> 5] >> (token & 31) & 1:
            live_after |= live
        else:
            values[token] = -INF
    if live_before and not live_after and end_token < len(values):
        values[end_token] = 0
