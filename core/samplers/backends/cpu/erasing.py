"""A faster first read for top-k and min-p, which can tell early that a block is dead.

What survives such a cut on the start of the row bounds what survives on all of it. Blocks under
that bound are erased while they are still in the nearest cache, and never visited again.
"""

from __future__ import annotations

from typing import Any

from samplers.backends.cpu.compiling import kernel
from samplers.backends.cpu.cuts import value_at
from samplers.backends.cpu.floats import BLOCK, INF, LOWEST, NAN, PER_BLOCK, larger
from samplers.backends.cpu.row import Row, erase
from samplers.backends.cpu.selection import nth_slot
from samplers.backends.cpu.statistics import peak_of, scan
from samplers.backends.cpu.vectors import LANES, any_lane, max_lane, spread, store
from samplers.backends.encoding import TOP

_START = 8  # this fraction of the row gives the bound
_WIDE = 100_000  # in a narrower row, finding a bound by rank costs more than it saves


@kernel
def read_erasing(row: Row, rank: int, gap: float) -> None:
    """Read a row of which at most the best `rank` tokens, or else those within `gap`, will stay."""
    stage, blocks = row.stage, len(row.values) // BLOCK
    if rank and len(row.values) < _WIDE:
        return
    start = blocks // _START
    stage.top = scan(row.values[: start * BLOCK], row.peaks)
    bound = nth_slot(row, start * BLOCK // PER_BLOCK, float(rank)) if rank else value_at(stage, gap)
    if bound > LOWEST:
        stage.top = max(stage.top, _scan_erasing(row, start, blocks, bound))
        stage.is_read, stage.known = stage.top < INF, TOP


@kernel
def _scan_erasing(row: Row, first: int, last: int, bound: Any) -> Any:
    top = spread(-INF)
    for block in range(first, last):
        peak = peak_of(row.values, block)
        if any_lane(peak >= bound):
            top = larger(peak, top)
        else:
            erase(row.values, block)
            peak = spread(NAN)
        store(row.peaks, block * LANES, peak)
    return max_lane(top)
