"""Two more passes by chunks, for a stage whose first cut is by mass.

Such a cut may fall anywhere in the row, and one program alone would be slow to search all of it.
`tally` weighs what lies above each of some pivots. `gather` copies out the values between the two
pivots that the edge lies between, which leaves `cut` a small part of the row.

Each kernel hands its floats on through memory: another might round them differently.
"""

import triton
import triton.language as tl

from samplers.backends.triton.basics import fetch, find_values, load_float, width_of
from samplers.backends.triton.layout import (
    BRACKETS,
    CHUNK,
    CUTS,
    FIRST_SCALE,
    HIGHEST,
    INF,
    KIND,
    LOWEST,
    PIVOTS,
    SEGMENT,
    TALLY_SIZE,
    TILE,
    TINY,
    field,
    places,
)
from samplers.backends.triton.rows import HEAD, find_row, find_stage
from samplers.backends.triton.selection import (
    append,
    centre_of,
    key_of,
    negligible_below,
    points_between,
)
from samplers.backends.triton.sums import (
    CHUNKS_AT_ONCE,
    chunk_sums,
    exponent_of,
    merge_chunks,
    row_best,
    statistics,
)

_MASS = field("mass")
_LANES = tl.constexpr(256)

# A row's tallies are a header, and then for each chunk a weight and a count at each pivot. The
# header has the pivots and these.
_CENTRE, _TARGET, _SIZE, _LEAST, _MOST, _WANTED, _ = places(6, first=PIVOTS.value)


@triton.jit(do_not_specialize=HEAD)
def tally(
    logits, row_stride: tl.int64, vocab, jobs, slots: tl.int64, last_slot, first, number,
    wide, peaks, sums, tallies,
):  # fmt: skip
    place, row, slot = find_row(slots, last_slot, first)
    chunk = tl.program_id(1)
    _job, code, stage = find_stage(jobs, slot, number)
    if tl.load(stage + BRACKETS) != 0:
        header, each = row_tallies(tallies, place, vocab), tl.arange(0, PIVOTS)
        top, scale, centre, target, pivots = _first_cut(
            code, stage, chunk_sums(sums, place, vocab), vocab
        )
        if chunk == 0:
            tl.store(header + each, pivots)
            tl.store(header + _CENTRE, centre)
            tl.store(header + _TARGET, target)
        values, least = (
            find_values(logits, row_stride, wide, vocab, row, place, stage),
            tl.min(pivots),
        )
        weights, counts = (
            tl.zeros([PIVOTS, _LANES], tl.float32),
            tl.zeros([PIVOTS, _LANES], tl.int32),
        )
        for start in tl.static_range(0, CHUNK, _LANES):
            x = _fetch_from(
                values, peaks, place, vocab, chunk * CHUNK + start + tl.arange(0, _LANES), least
            )
            reaches = _key(x, centre)[None, :] >= pivots[:, None]
            weights += tl.where(reaches, tl.exp(exponent_of(x, top, scale))[None, :], 0.0)
            counts += reaches.to(tl.int32)
        record = header + (1 + chunk) * TALLY_SIZE + each
        tl.store(record, tl.sum(weights, axis=1))
        tl.store(record + PIVOTS, tl.sum(counts, axis=1).to(tl.float32))


@triton.jit(do_not_specialize=HEAD)
def gather(
    logits, row_stride: tl.int64, vocab, jobs, slots: tl.int64, last_slot, first, number,
    wide, peaks, tallies, work,
):  # fmt: skip
    """Copy a chunk's values that lie between the pivots around the threshold to `work`.

    The tallies say where each chunk's values go, so their order never depends on timing.
    """
    place, row, slot = find_row(slots, last_slot, first)
    chunk = tl.program_id(1)
    _job, _code, stage = find_stage(jobs, slot, number)
    if tl.load(stage + BRACKETS) != 0:
        header = row_tallies(tallies, place, vocab)
        least, below, most, wanted, size = _bracket(header, vocab, chunk)
        values = find_values(logits, row_stride, wide, vocab, row, place, stage)
        for start in tl.static_range(0, CHUNK, TILE):
            x = _fetch_from(
                values, peaks, place, vocab, chunk * CHUNK + start + tl.arange(0, TILE), least
            )
            key = _key(x, tl.load(header + _CENTRE))
            size = append(work + place * width_of(vocab), size, x, (key >= least) & (key < below))
        if chunk == tl.num_programs(1) - 1:
            tl.store((header + _SIZE).to(tl.pointer_type(tl.int32)), size)
            tl.store(header + _LEAST, least)
            tl.store(header + _MOST, most)
            tl.store(header + _WANTED, wanted)


@triton.jit
def row_tallies(tallies, place, vocab):
    return tallies + place * (1 + width_of(vocab) // CHUNK) * TALLY_SIZE


@triton.jit
def gathered(header, exists):
    """Return what `gather` left: the centre, and (size, least key, most, weight wanted)."""
    size = tl.load((header + _SIZE).to(tl.pointer_type(tl.int32)), exists, 0)
    least, most = tl.load(header + _LEAST, exists, 0), tl.load(header + _MOST, exists, 0)
    return tl.load(header + _CENTRE, exists, 0), (
        size,
        least,
        most,
        tl.load(header + _WANTED, exists, 0),
    )


@triton.jit
def _first_cut(code, stage, records, vocab):
    """Return the first cut's top, scale, centre, target and pivots.

    The pivots lie closer together towards the bottom, where most tokens are.

    A row that holds `+inf` or no live token gets pivots that nothing reaches.
    """
    step, scale = code + tl.load(stage + CUTS), load_float(stage + FIRST_SCALE)
    top = row_best(records, vocab)
    _, total, mean, _, _ = statistics(merge_chunks(records, vocab, top, scale), scale)
    centre, target = (
        centre_of(tl.load(step + KIND), top, mean, scale),
        load_float(step + _MASS) * total,
    )
    most = tl.minimum(top, centre)
    least = tl.minimum(negligible_below(top, scale, total - target, vocab), most)
    share = tl.arange(0, PIVOTS).to(tl.float32) * (1 / (PIVOTS - 1))
    pivots = tl.where(tl.abs(top) < INF, points_between(least, most, share * share), INF)
    return top, scale, centre, tl.maximum(target, TINY), pivots


@triton.jit
def _bracket(header, vocab, chunk):
    """Return the pivots around the edge, the weight wanted between them, and `chunk`'s offset."""
    each, start = tl.arange(0, PIVOTS), 0
    pivots, target = tl.load(header + each), tl.load(header + _TARGET)
    weights, counts = tl.zeros([PIVOTS], tl.float64), tl.zeros([PIVOTS], tl.int32)
    while start * CHUNK < vocab:
        chunks = start + tl.arange(0, CHUNKS_AT_ONCE)[:, None]
        records, exists = header + (1 + chunks) * TALLY_SIZE + each[None, :], chunks * CHUNK < vocab
        weights += tl.sum(tl.load(records, exists, 0).to(tl.float64), axis=0)
        counts += tl.sum(tl.load(records + PIVOTS, chunks < chunk, 0).to(tl.int32), axis=0)
        start += CHUNKS_AT_ONCE
    least = tl.max(tl.where(weights >= target, pivots, -INF))
    least = tl.where(least > -INF, least, INF)  # the edge lies lower still, so `cut` searches alone
    below = tl.min(tl.where(pivots > least, pivots, INF))
    wanted = target - tl.max(tl.where(pivots == below, weights, 0.0))
    size = tl.max(tl.where(pivots == least, counts, 0)) - tl.max(
        tl.where(pivots == below, counts, 0)
    )
    return least, below, tl.minimum(below, tl.max(pivots)), wanted.to(tl.float32), size


@triton.jit
def _key(x, centre):
    return key_of(x, (LOWEST, HIGHEST, centre, 0.0, 0.0))


@triton.jit
def _fetch_from(values, peaks, place, vocab, tokens, least):
    """Load values, skipping the segments in which none reaches `least`."""
    peak = tl.load(peaks + place * (width_of(vocab) // SEGMENT) + tokens // SEGMENT)
    return fetch(values, tokens, (tokens < vocab) & (peak >= least))
