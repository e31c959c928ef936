"""What single cuts and maps compute, given the statistics of a row's live tokens."""

import triton
import triton.language as tl

from samplers import limits
from samplers.backends.triton.basics import fetch, load_float, log1p, next_up, sanitize
from samplers.backends.triton.layout import HIGHEST, INF, LISTS, LOWEST, TILE, TINY, field

_OFFSET, _BEST, _ENTROPY, _CAP = map(field, ("offset", "best", "entropy", "cap"))
_DEVIATION, _COLLISION = map(field, ("deviation", "collision"))
_LOW, _HIGH, _EXPONENT, _SHARE = map(field, ("low", "high", "exponent", "share"))
_EPSILON = tl.constexpr(2.0**-23)
_AMONG = tl.constexpr(limits.RANKED)


@triton.jit
def value_at(gap, top, scale):
    """Return the lowest value whose logit is at least the best one plus `gap`."""
    distance = tl.minimum(gap, 0.0) / scale * (1 + _EPSILON)
    value = tl.maximum(top + distance, LOWEST)
    return tl.minimum(tl.where(value - top < distance * (1 + _EPSILON), next_up(value), value), top)


@triton.jit
def floor_gap(step, total, mean, collision, deviation):
    log_total = tl.log(total)
    gap = load_float(step + _OFFSET) + (1 - load_float(step + _BEST)) * log_total
    gap += (
        load_float(step + _ENTROPY) * (log_total - mean) + load_float(step + _COLLISION) * collision
    )
    gap += load_float(step + _DEVIATION) * deviation
    return tl.minimum(gap, load_float(step + _CAP) + log_total)


@triton.jit
def mirror(edge, centre):
    """Return the highest value whose key reaches `edge`, moved outwards to allow for rounding."""
    radius = centre.to(tl.float64) - edge
    high = centre + radius + (radius + tl.abs(edge)) * (_EPSILON / 2)
    nearest = high.to(tl.float32)  # rounding up would let in a value that is not at the edge
    return tl.where(edge > LOWEST, tl.where(nearest > high, -next_up(-nearest), nearest), INF)


@triton.jit
def entropy_temperature(step, count, total, mean):
    evenness = tl.minimum((tl.log(total) - mean) / tl.log(tl.maximum(count, 2).to(tl.float32)), 1.0)
    power = tl.where(evenness > 0, tl.exp(tl.log(evenness) * load_float(step + _EXPONENT)), 0.0)
    low = load_float(step + _LOW)
    return tl.where(count > 1, low + (load_float(step + _HIGH) - low) * power, 1.0)


@triton.jit
def divide_scale(scale, temperature):
    return tl.minimum(tl.maximum(tl.div_rn(scale, tl.maximum(temperature, TINY)), TINY), HIGHEST)


@triton.jit
def entropy_edge(step, work, above, among, least, top, scale):
    """Return the threshold of a `KeepEntropy` step.

    `work` holds the `above` values over `least`. Ties with that make up the best `among`.
    """
    ranks = tl.arange(0, _AMONG)
    is_among, x = ranks < among, tl.load(work + ranks, ranks < above, 0)
    x = tl.where(ranks < above, x, least)
    is_rest = is_among & (ranks != tl.min(tl.where(x == top, ranks, _AMONG)))
    # Terms are in units of the second token's weight, or they would underflow on a peaked row.
    second = tl.max(tl.where(is_rest, x, LOWEST))
    weights = tl.where(is_rest, tl.exp((x - second) * scale), 0.0)
    rest = tl.maximum(tl.sum(weights) * tl.exp((second - top) * scale), 1e-30)
    terms = tl.where(
        weights > 0, weights * (log1p(rest) + tl.minimum((top - x) * scale, 1e30)), 0.0
    )
    terms = tl.where(is_among & ~is_rest, tl.sum(weights) * (log1p(rest) / rest), terms)
    sums, rank = terms, 0
    while rank < above:  # all pairs at once would not fit in registers
        term = tl.sum(tl.where(ranks == rank, terms, 0.0))
        sums, rank = sums + tl.where(tl.load(work + rank) > x, term, 0.0), rank + 1
    return tl.min(tl.where(is_among & (sums <= load_float(step + _SHARE) * tl.sum(terms)), x, top))


@triton.jit
def find_saved(row, code, step, pivot, high, marks, does_mark):
    """Return the number of protected tokens above `pivot`, and the best value that is left."""
    values, is_infinite, vocab, _, _, _ = row
    lists = code + tl.load(step + LISTS)
    start, end, saved, top = tl.load(lists), tl.load(lists + 1), 0, pivot
    while start < end:
        places = start + tl.arange(0, TILE)
        tokens = tl.load(lists + places, places < end, 0)
        x = sanitize(fetch(values, tokens, (places < end) & (tokens < vocab)), is_infinite)
        is_saved = (x > pivot) & (x <= high)
        tl.store(marks + tokens, 1, is_saved & does_mark)
        saved, top = (
            saved + tl.sum(is_saved.to(tl.int32)),
            tl.maximum(top, tl.max(tl.where(is_saved, x, top))),
        )
        start += TILE
    return saved, top
