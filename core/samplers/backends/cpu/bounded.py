"""A faster first read for top-k and min-p, which can tell early that a block is dead.

What survives such a cut on the start of the row bounds what survives on all of it. The read lists
the blocks that reach that bound and packs their values, so that the rest of the stage never goes
over the row again. Dead blocks are erased while they are in the nearest cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from samplers.backends.cpu.compiling import kernel
from samplers.backends.cpu.cuts import value_at
from samplers.backends.cpu.floats import BLOCK, INF, LOWEST, PER_BLOCK, larger
from samplers.backends.cpu.row import Row, end_packing, erase
from samplers.backends.cpu.selection import nth_slot
from samplers.backends.cpu.statistics import peak_of, scan
from samplers.backends.cpu.vectors import LANES, any_lane, append, load, max_lane, spread, store
from samplers.backends.encoding import TOP

_START = 8  # this fraction of the row gives the bound
_WIDE = 100_000  # in a narrower row, finding a bound by rank costs more than it saves


@kernel
def read_bounded(row: Row, rank: int, gap: float, erases: bool) -> None:
    """Read a row of which at most the best `rank` tokens, or else those within `gap`, will stay."""
    stage, blocks = row.stage, len(row.values) // BLOCK
    if rank and len(row.values) < _WIDE:
        return
    start = blocks // _START
    stage.top = scan(row.values[: start * BLOCK], row.peaks)
    bound = nth_slot(row, start * BLOCK // PER_BLOCK, float(rank)) if rank else value_at(stage, gap)
    if not LOWEST < bound < INF:
        return
    listed = _list_blocks(row, start, bound, erases)
    top, packed = spread(-INF), 0
    for block in row.listed[:listed]:
        peak = peak_of(row.values, block)
        top = larger(peak, top)
        store(row.peaks, block * LANES, peak)
        for part in range(PER_BLOCK):
            x = load(row.values, block * BLOCK + part * LANES)
            packed = append(row.packed, packed, x, x >= bound)
    if max_lane(top) < INF:
        stage.top, stage.low, stage.is_read, stage.known = max_lane(top), bound, True, TOP
        stage.listed_count, stage.is_erased = listed, erases
        end_packing(row, bound, packed)


@kernel
def _list_blocks(row: Row, start: int, bound: Any, erases: bool) -> int:
    """List the blocks that reach `bound`, and return their number. The first `start` have peaks."""
    values, listed, count = row.values, row.listed, 0
    for block in range(start):
        is_live = any_lane(load(row.peaks, block * LANES) >= bound)
        listed[np.uintp(count)], count = block, count + is_live
        if erases and not is_live:
            erase(values, block)
    # Any further work in this loop, even a store of each peak, would slow the read.
    for block in range(start, len(values) // BLOCK):
        is_live = any_lane(peak_of(values, block) >= bound)
        listed[np.uintp(count)], count = block, count + is_live
        if erases and not is_live:
            erase(values, block)
    return count
