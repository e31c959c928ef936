"""One row under way: its scratch memory, and the passes that read or write all of it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from samplers.backends.cpu.compiling import kernel, lanewise, view
from samplers.backends.cpu.floats import BLOCK, INF, LOWEST, PER_BLOCK, Floats, Ints
from samplers.backends.cpu.statistics import scan, scan_and_weigh
from samplers.backends.cpu.vectors import (
    LANES,
    any_lane,
    append,
    load,
    spread,
    store,
    where,
)
from samplers.backends.encoding import MEAN, TOP, TOTAL

# A token's logit is its value times `scale`. Once the stage `is_read`, the live tokens are those
# with values from `low` to `high`, and `top` is the best. `total` and `mean` are the whole row's,
# as far as `known` says. `Row.packed` holds the values from `packed_low` to `packed_high`.
# Unless `listed_count` is negative, the live tokens all lie in so many blocks of `Row.listed`.
# Only those then have a peak, and `is_erased` says whether the others are `-inf` already.
# If the row `wants_logprob`, each draw adds that of its token to `logprob`.
STAGE = np.dtype(
    [(name, "f8") for name in ("scale", "total", "mean", "logprob")]
    + [(name, "i8") for name in ("is_read", "known", "packed_count", "listed_count", "is_erased")]
    + [("wants_logprob", "i8")]
    + [(name, "f4") for name in ("low", "high", "top", "packed_low", "packed_high")],
    align=True,
)


class Row(NamedTuple):
    values: Floats  # in whole blocks, unless the chain is edits alone
    stage: Any
    peaks: Floats  # the lane-wise maximum of each block
    packed: Floats
    keys: Floats
    weights: Floats
    marks: Ints  # a number for each token; all zero between steps
    marked: Ints  # the tokens whose mark is not zero
    listed: Ints  # numbers of blocks, in order
    every_block: Ints  # 0, 1, 2 and so on


@kernel
def keep_infinite(values: Floats) -> None:
    """Share all the mass among the tokens at `+inf`."""
    for token in range(len(values)):
        values[token] = 0 if values[token] == INF else -INF


@kernel
def has_infinity(values: Floats) -> bool:
    found = False
    for token in range(len(values)):
        found |= values[token] == INF
    return found


@lanewise
def start_stage(stage: Any) -> None:
    stage.is_read, stage.scale, stage.listed_count = False, 1.0, -1
    stage.low, stage.high, stage.packed_low = LOWEST, INF, INF


@kernel
def read(row: Row, needs: int) -> bool:
    """Scan the row once in a stage, finding what is needed on the way. False if none is live."""
    stage = row.stage
    while not stage.is_read:
        if needs > TOP:
            stage.top, stage.total, stage.mean = scan_and_weigh(
                row.values, row.peaks, stage.scale, needs == MEAN
            )
        else:
            stage.top = scan(row.values, row.peaks)
        stage.known = needs
        if stage.top == -INF:
            return False
        stage.is_read = stage.top < INF
        if not stage.is_read:
            keep_infinite(row.values)
    return True


@view
def candidate_blocks(row: Row) -> Ints:
    """Return the numbers of the blocks that may hold a live token."""
    count = row.stage.listed_count
    return row.listed[:count] if count >= 0 else row.every_block[: len(row.values) // BLOCK]


@kernel
def find_all_peaks(row: Row) -> None:
    """Give every block its peak, if only the listed ones have theirs."""
    if row.stage.listed_count >= 0:
        scan(row.values, row.peaks)
        row.stage.listed_count = -1


@kernel
def write(row: Row) -> None:
    """Write the logits that the stage stands for, and start a new one."""
    values, stage = row.values, row.stage
    low, high, shift, scale = stage.low, stage.high, shift_of(stage), np.float32(stage.scale)
    if stage.listed_count >= 0 and not stage.is_erased:
        find_all_peaks(row)
    for block in candidate_blocks(row):
        if any_lane(load(row.peaks, block * LANES) >= low):
            for part in range(PER_BLOCK):
                at = block * BLOCK + part * LANES
                x = load(values, at)
                store(values, at, where((x >= low) & (x <= high), (x - shift) * scale, -INF))
        else:
            erase(values, block)
    start_stage(stage)


@lanewise
def erase(values: Floats, block: int) -> None:
    for part in range(PER_BLOCK):
        store(values, block * BLOCK + part * LANES, spread(-INF))


@lanewise
def shift_of(stage: Any) -> Any:
    """Return what is subtracted from the values so that the best logit fits in float32."""
    return np.float32(0) if abs(stage.top * np.float32(stage.scale)) < INF else stage.top


@kernel
def pack(row: Row, low: Any) -> int:
    """Put the live values of `low` or more in `row.packed`, and return their number."""
    stage, packed = row.stage, row.packed
    low, high, count = max(low, stage.low), stage.high, 0
    if stage.packed_low == low and stage.packed_high == high:
        return stage.packed_count
    if stage.packed_low <= low:
        for at in range(0, stage.packed_count, LANES):
            x = load(packed, at)
            count = append(packed, count, x, (x >= low) & (x <= high))
    else:
        for block in candidate_blocks(row):
            if any_lane(load(row.peaks, block * LANES) >= low):
                for part in range(PER_BLOCK):
                    x = load(row.values, block * BLOCK + part * LANES)
                    count = append(packed, count, x, (x >= low) & (x <= high))
    end_packing(row, low, count)
    return count


@lanewise
def end_packing(row: Row, low: Any, count: int) -> None:
    """Pad `row.packed` to a whole block, and note that it has the live values from `low` up."""
    for part in range(PER_BLOCK):
        store(row.packed, count + part * LANES, spread(-INF))
    row.stage.packed_low, row.stage.packed_high, row.stage.packed_count = low, row.stage.high, count


@view
def survivors(row: Row) -> Floats:
    """Return the live values in whole blocks, among others that are `-inf` or NaN."""
    values = row.values
    if is_cut(row.stage):
        values = row.packed[: (pack(row, LOWEST) + BLOCK - 1) // BLOCK * BLOCK]
    return values


@kernel
def weigh(row: Row, needs: int) -> tuple[float, float]:
    """Return the total weight of the live tokens, and the expected `logit - best logit`."""
    stage = row.stage
    if stage.known >= needs and not is_cut(stage):
        return stage.total, stage.mean
    _, total, mean = scan_and_weigh(survivors(row), row.keys, stage.scale, needs == MEAN)
    return total, mean


@kernel
def add_logprob(row: Row, token: int) -> None:
    """Note the log-probability of a token that was drawn from the stage, if that is wanted."""
    stage = row.stage
    if stage.wants_logprob:
        gap = (np.float64(row.values[token]) - stage.top) * stage.scale
        stage.logprob += gap - math.log(weigh(row, TOTAL)[0])


@lanewise
def needs_of_draw(stage: Any) -> Any:
    """Return what the first read of a stage should find, if a draw is next."""
    return TOTAL if stage.wants_logprob else TOP


@lanewise
def is_cut(stage: Any) -> bool:
    return stage.low > LOWEST or stage.high < INF
