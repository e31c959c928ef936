"""Applies a packed mask to a row, which the rest of its chain then finds in the cache."""

from __future__ import annotations

import numpy as np

from samplers.backends.cpu.compiling import kernel
from samplers.backends.cpu.floats import INF, Floats, Ints, larger
from samplers.backends.cpu.vectors import (
    LANES,
    any_lane,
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
    before = after = spread(-INF)
    for word in range(whole):
        for shift in range(0, 32, LANES):
            x = load(values, 32 * word + shift)
            prefetch(values, 32 * word + shift + _AHEAD)
            kept = where(((own_bit << shift) & mask[word]) == 0, -INF, x)
            store(values, 32 * word + shift, kept)
            before, after = larger(x, before), larger(kept, after)
    was_live, is_live = any_lane(before > -INF), any_lane(after > -INF)
    for token in range(32 * whole, len(values)):
        was_live |= values[token] > -INF
        if token >= 32 * len(mask) or not mask[token >> 5] >> (token & 31) & 1:
            values[token] = -INF
        is_live |= values[token] > -INF
    if was_live and not is_live and end_token < len(values):
        values[end_token] = 0
