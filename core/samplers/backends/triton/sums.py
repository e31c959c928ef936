"""The first pass over a row, and the sums that cuts need of its live tokens."""

import triton
import triton.language as tl

from samplers.backends.triton.basics import fetch, find_values, load_float, width_of
from samplers.backends.triton.layout import (
    BEST,
    CHUNK,
    COUNT,
    FIRST_SCALE,
    FIRST_WANTS,
    GAP_SQUARES,
    GAPS,
    INF,
    LOWEST,
    MOMENT,
    SEGMENT,
    SQUARES,
    SUMS_SIZE,
    TILE,
    TOTAL,
    WANTS_NOTHING,
    WANTS_SPREAD,
    WRITES,
)
from samplers.backends.triton.rows import HEAD, find_row, find_stage

CHUNKS_AT_ONCE = tl.constexpr(64)
_LEAST_EXPONENT = tl.constexpr(-69.0)  # as good as -inf in a sum, yet every live token weighs


@triton.jit(do_not_specialize=HEAD)
def scan(
    logits, row_stride: tl.int64, vocab, jobs, slots: tl.int64, last_slot, first, number,
    wide, peaks, sums,
):  # fmt: skip
    """Store the maximum of each segment of a chunk, and the sums that the first cut needs."""
    place, row, slot = find_row(slots, last_slot, first)
    chunk = tl.program_id(1)
    _, _, stage = find_stage(jobs, slot, number)
    if tl.load(stage + WRITES) != 0:
        segments = chunk * (CHUNK // SEGMENT) + tl.arange(0, CHUNK // SEGMENT)
        places = segments[:, None] * SEGMENT + tl.arange(0, SEGMENT)[None, :]
        values = find_values(logits, row_stride, wide, vocab, row, place, stage)
        x = fetch(values, places, places < vocab)
        peak = tl.max(x, axis=1)
        tl.store(peaks + place * (width_of(vocab) // SEGMENT) + segments, peak)
        record, best = chunk_sums(sums, place, vocab) + chunk * SUMS_SIZE, tl.max(peak)
        tl.store(record + BEST, best)
        wants = tl.load(stage + FIRST_WANTS)
        if wants != WANTS_NOTHING:
            found = _sum_tile(x, best, load_float(stage + FIRST_SCALE), wants)
            for field in tl.static_range(SUMS_SIZE - COUNT):
                tl.store(record + COUNT + field, found[field])


@triton.jit
def chunk_sums(sums, place, vocab):
    return sums + place * (width_of(vocab) // CHUNK) * SUMS_SIZE


@triton.jit
def exponent_of(x, top, scale):
    """Return the logarithm of a live token's weight, which is 1 for the best."""
    return tl.maximum((x - top) * scale, _LEAST_EXPONENT)


@triton.jit
def row_best(records, vocab):
    best, start = -INF, 0
    while start * CHUNK < vocab:
        chunks = start + tl.arange(0, CHUNKS_AT_ONCE)
        bests = tl.load(records + chunks * SUMS_SIZE + BEST, chunks * CHUNK < vocab, -INF)
        best, start = tl.maximum(best, tl.max(bests.to(tl.float32))), start + CHUNKS_AT_ONCE
    return best


@triton.jit
def no_sums():
    zero = tl.zeros([], tl.float64)
    return zero, zero, zero, zero, zero, zero


@triton.jit
def merge_chunks(records, vocab, top, scale):
    """Return the whole row's sums: those of its chunks, restated relative to `top`."""
    count, total, moment, squares, gaps, gap_squares = no_sums()
    start = 0
    while start * CHUNK < vocab:
        chunks = start + tl.arange(0, CHUNKS_AT_ONCE)
        record = records + chunks * SUMS_SIZE
        best = tl.load(record + BEST, chunks * CHUNK < vocab, -INF)
        is_live = best > -INF
        fall = tl.where(is_live, best - top.to(tl.float64), 0.0)
        exponent = exponent_of(tl.maximum(best.to(tl.float32), LOWEST), top, scale)
        factor = tl.exp(exponent).to(tl.float64)
        its_count, its_total = (
            tl.load(record + COUNT, is_live, 0),
            tl.load(record + TOTAL, is_live, 0),
        )
        its_gaps = tl.load(record + GAPS, is_live, 0)
        count += tl.sum(its_count)
        total += tl.sum(its_total * factor)
        moment += tl.sum((tl.load(record + MOMENT, is_live, 0) + its_total * exponent) * factor)
        squares += tl.sum(tl.load(record + SQUARES, is_live, 0) * factor * factor)
        gaps += tl.sum(its_gaps + its_count * fall)
        moved = fall * (2 * its_gaps + its_count * fall)
        gap_squares += tl.sum(tl.load(record + GAP_SQUARES, is_live, 0) + moved)
        start += CHUNKS_AT_ONCE
    return count, total, moment, squares, gaps, gap_squares


@triton.jit
def sum_packed(packed, size, low, high, top, scale, wants):
    """Return the sums of the packed values from `low` to `high`."""
    count, total, moment, squares, gaps, gap_squares = no_sums()
    start = 0
    while start < size:
        places = start + tl.arange(0, TILE)
        x = tl.load(packed + places, places < size, -INF)
        a, b, c, d, e, f = _sum_tile(tl.where((x >= low) & (x <= high), x, -INF), top, scale, wants)
        count, total, moment, squares = count + a, total + b, moment + c, squares + d
        gaps, gap_squares, start = gaps + e, gap_squares + f, start + TILE
    return count, total, moment, squares, gaps, gap_squares


@triton.jit
def statistics(sums, scale):
    """Return the count, total weight, mean `logit - best`, `ln(sum(p * p))` and deviation."""
    count, total, moment, squares, gaps, gap_squares = sums
    weight = total.to(tl.float32)
    collision = tl.log(squares.to(tl.float32)) - 2 * tl.log(weight)
    variance = tl.maximum(gap_squares / count - (gaps / count) * (gaps / count), 0.0)
    deviation = tl.minimum(tl.sqrt(variance) * scale, -LOWEST).to(tl.float32)
    return count.to(tl.int32), weight, moment.to(tl.float32) / weight, collision, deviation


@triton.jit
def _sum_tile(x, top, scale, wants):
    is_live = x > -INF
    exponent = tl.where(is_live, exponent_of(x, top, scale), 0.0)
    weight = tl.where(is_live, tl.exp(exponent), 0.0)
    count, total, moment, squares, gaps, gap_squares = no_sums()
    count += tl.sum(is_live.to(tl.float32))
    total += tl.sum(weight)
    moment += tl.sum(weight * exponent)
    squares += tl.sum(weight * weight)
    if wants == WANTS_SPREAD:  # in float64, where the square of float32's lowest number fits
        gap = tl.where(is_live, x.to(tl.float64) - top.to(tl.float64), 0.0)
        gaps, gap_squares = tl.sum(gap), tl.sum(gap * gap)
    return count, total, moment, squares, gaps, gap_squares
