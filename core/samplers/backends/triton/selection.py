"""Finds where a running sum down the ranks reaches a target, without sorting.

A *row* here is (values, whether they hold `+inf`, vocabulary size, peaks, packed, work). A
*ranking* is (low, high, centre, top, scale): the values from `low` to `high` are live, each weighs
`exp((value - top) * scale)`, and its key is the value, mirrored in `centre` if it lies above.
Higher keys rank first.
"""

import triton
import triton.language as tl

from samplers.backends.triton.basics import fetch, sanitize
from samplers.backends.triton.layout import INF, LOWEST, SEGMENT, TILE, TINY, kind
from samplers.backends.triton.sums import exponent_of
from samplers.opcodes import Kind

_KEEP_TYPICAL = kind(Kind.KEEP_TYPICAL)
_SLOTS = tl.constexpr(256)  # maxima of interleaved parts of the row; also the threads of a program
_HEAD = tl.constexpr(96)  # about this many best tokens are tried first
_PIVOTS = tl.constexpr(8)


@triton.jit
def find_edge(row, ranking, target, total, bracket, packed_low, size):
    """Return the highest key from which the live tokens weigh `target`, or else `LOWEST`.

    It tries what `gather` left or the best few tokens, then all that are not negligible, then all.
    `total` is their weight, or 0 if they are counted. `packed_low` and `size` come back too.
    """
    _, _, vocab, _, packed, work = row
    low, _, centre, top, scale = ranking
    count, least, most, wanted = bracket
    negligible = negligible_below(top, scale, total - target, vocab)
    lower = negligible
    if (count == 0) & ((packed_low > low) | (size > TILE)) & (vocab > TILE):
        lower = tl.maximum(lower, _head_bound(row, tl.where(total > 0, _HEAD, target)))
    edge = -INF
    while edge == -INF:
        source, fallback = work, -INF
        if count == 0:
            packed_low, size = pack(row, tl.maximum(lower, low), packed_low, size)
            source, count, wanted, most = packed, size, target, tl.minimum(top, centre)
            least = tl.where(centre < INF, lower, tl.maximum(lower, low))
            fallback = tl.where(lower == LOWEST, LOWEST, -INF)
            lower = tl.where(negligible < lower, negligible, LOWEST)
        edge = tl.maximum(_select(source, count, work, ranking, least, most, wanted), fallback)
        count = 0
    return edge, packed_low, size


@triton.jit
def centre_of(step_kind, top, mean, scale):
    return tl.where(step_kind == _KEEP_TYPICAL, tl.maximum(top + mean / scale, LOWEST), INF)


@triton.jit
def negligible_below(top, scale, dropped, vocab):
    """Return a value so low that all the tokens under it weigh less than `dropped`."""
    return tl.maximum(tl.where(dropped > 0, top + tl.log(dropped / vocab) / scale, LOWEST), LOWEST)


@triton.jit
def points_between(least, most, shares):
    """Return points from exactly `least` to exactly `most`, whatever the rounding."""
    points = tl.minimum(tl.maximum(least * (1 - shares) + most * shares, least), most)
    return tl.where(shares == tl.max(shares), most, points)


@triton.jit
def pack(row, low, packed_low, size):
    """Make `packed` hold at least the values of `low` or more. It has those from `packed_low`."""
    values, is_infinite, vocab, peaks, packed, work = row
    if (low < packed_low) | ((low > packed_low) & (size > TILE)):
        listed = work.to(tl.pointer_type(tl.int32))
        count, start = 0, 0
        tl.debug_barrier()
        while start * SEGMENT < vocab:
            segments = start + tl.arange(0, TILE)
            peak = sanitize(
                tl.load(peaks + segments, segments * SEGMENT < vocab, -INF), is_infinite
            )
            count, start = append(listed, count, segments, peak >= low), start + TILE
        tl.debug_barrier()
        packed_low, size, start = low, 0, 0
        while start < count * SEGMENT:
            lanes = start + tl.arange(0, TILE)
            is_listed = lanes < count * SEGMENT
            places = tl.load(listed + lanes // SEGMENT, is_listed, 0) * SEGMENT + lanes % SEGMENT
            x = sanitize(fetch(values, places, is_listed & (places < vocab)), is_infinite)
            size, start = append(packed, size, x, x >= low), start + TILE
        tl.debug_barrier()
    return packed_low, size


@triton.jit
def sift(source, size, target, ranking, least, below):
    """Copy the live values with keys from `least` up to `below`. Returns their number and range.

    `target` may be `source`.
    """
    count, start = 0, 0
    lowest, highest = tl.full([TILE], INF, tl.float32), tl.full([TILE], -INF, tl.float32)
    while start < size:
        places = start + tl.arange(0, TILE)
        x = tl.load(source + places, places < size, -INF)
        key = key_of(x, ranking)
        inside = (key >= least) & (key < below)
        lowest = tl.where(inside, tl.minimum(lowest, key), lowest)
        highest = tl.where(inside, tl.maximum(highest, key), highest)
        tl.debug_barrier()
        count, start = append(target, count, x, inside), start + TILE
    tl.debug_barrier()
    return count, tl.min(lowest), tl.max(highest)


@triton.jit
def _head_bound(row, rank):
    """Return a value that `rank` tokens reach, and seldom many more, or else `-inf`."""
    _, is_infinite, vocab, peaks, _, work = row
    source, size, slots = peaks, (vocab + SEGMENT - 1) // SEGMENT, tl.arange(0, _SLOTS)
    best, start = tl.full([_SLOTS], -INF, tl.float32), 0
    while start < size:
        places = start + tl.arange(0, 8)[:, None] * _SLOTS + slots[None, :]
        best = tl.maximum(best, tl.max(tl.load(peaks + places, places < size, -INF), axis=0))
        start += 8 * _SLOTS
    if rank <= _SLOTS // 2:
        tl.debug_barrier()
        tl.store(work + slots, best)
        tl.debug_barrier()
        source, size = work, tl.minimum(size, _SLOTS)
    least, most = tl.min(tl.where(best > -INF, best, INF)), tl.max(best)
    bound = -INF
    if not is_infinite:
        bound = _select(source, size, work, (least, INF, INF, most, 0.0), least, most, rank)
    return bound


@triton.jit
def _select(source, size, work, ranking, least, most, target):
    """Return the edge if it lies among the keys from `least` to `most`, or else `-inf`.

    Each round weighs what lies above each of some pivots, and keeps only the part with the edge.
    """
    edge, wanted = -INF, tl.maximum(target, TINY).to(tl.float64)
    share = tl.arange(0, _PIVOTS).to(tl.float32) * (1 / (_PIVOTS - 1))
    is_open = least <= most
    while is_open:
        pivots = points_between(least, most, share)
        reached = _weigh_from(source, size, ranking, pivots)
        # Once an edge is known to exist, only rounding can leave every pivot short.
        edge = tl.maximum(edge, tl.max(tl.where(reached >= wanted, pivots, -INF)))
        is_open = edge > -INF
        if is_open:
            below = tl.min(tl.where(pivots > edge, pivots, INF))
            wanted -= tl.max(tl.where(pivots == below, reached, 0.0))
            size, least, most = sift(source, size, work, ranking, edge, below)
            source, edge, is_open = work, tl.where(size > 0, least, edge), least < most
    return edge


@triton.jit
def _weigh_from(source, size, ranking, pivots):
    """Return for each pivot the weight of the live values with keys from it up."""
    _, _, _, top, scale = ranking
    reached, start = tl.zeros([_PIVOTS, _SLOTS], tl.float64), 0
    while start < size:
        part = tl.zeros([_PIVOTS, _SLOTS], tl.float32)
        for first in tl.static_range(0, TILE, _SLOTS):
            places = start + first + tl.arange(0, _SLOTS)
            x = tl.load(source + places, places < size, -INF)
            weight = tl.where(scale > 0, tl.exp(exponent_of(x, top, scale)), 1.0)
            part += tl.where(key_of(x, ranking)[None, :] >= pivots[:, None], weight[None, :], 0.0)
        reached, start = reached + part.to(tl.float64), start + TILE
    return tl.sum(reached, axis=1)


@triton.jit
def key_of(x, ranking):
    """Return the key by which a value is ranked, or `-inf` if it is not live."""
    low, high, centre, _, _ = ranking
    return tl.where((x >= low) & (x <= high), tl.minimum(centre + (centre - x), x), -INF)


@triton.jit
def append(target, size, items, chosen):
    ones = chosen.to(tl.int32)
    tl.store(target + size + tl.cumsum(ones, 0) - 1, items, chosen)
    return size + tl.sum(ones)
