"""Primitives that draw the token themselves, and their number in the draw state's ring."""

import math

import triton
import triton.language as tl

from samplers import primitives
from samplers.backends import draw_state
from samplers.backends.triton.basics import fetch, load_float, sanitize, saturate
from samplers.backends.triton.layout import INF, RING, SEGMENT, TILE, field
from samplers.backends.triton.rng import NO_TOKEN, gumbel_max
from samplers.backends.triton.sums import exponent_of

LN2 = tl.constexpr(math.log(2))
_DEPTH = tl.constexpr(draw_state.DEPTH)
_SHARPNESS, _WIDTH = tl.constexpr(primitives.NEAR_SHARPNESS), tl.constexpr(primitives.NEAR_WIDTH)
_START, _TARGET, _RATE = map(field, ("start", "target", "rate"))


@triton.jit
def find_ring(job, positions, numbers, position):
    entry = tl.load(job + RING) * _DEPTH
    return positions + entry, numbers + entry, position


@triton.jit
def recall(ring, step):
    """Return the state that a `Draw` step has at this position."""
    positions, numbers, position = ring
    entries = tl.arange(0, _DEPTH)
    stored = tl.load(positions + entries)
    latest = tl.max(tl.where(stored <= position, stored, 0))
    number = tl.max(tl.where(stored == latest, tl.load(numbers + entries), -INF))
    return tl.where(latest > 0, number, load_float(step + _START))


@triton.jit
def keep(ring, number):
    """Store the number for the next position, and forget any that lie beyond it.

    This must come a launch later than `recall`, since rows with drafts read the same ring.
    """
    positions, numbers, position = ring
    entries = tl.arange(0, _DEPTH)
    stored = tl.load(positions + entries)
    stored = tl.where(stored <= position, stored, 0)
    is_oldest = entries == tl.min(tl.where(stored == tl.min(stored), entries, _DEPTH))
    tl.debug_barrier()
    tl.store(positions + entries, tl.where(is_oldest, position + 1, stored))
    tl.store(numbers + entries, number, is_oldest)


@triton.jit
def draw(row, ranking, step, rng, number, total, by_surprise):
    """Return the token, its value, the new number and the token's log-probability.

    By surprise, the limit has been applied already.
    """
    values, is_infinite, vocab, peaks, _, _ = row
    low, high, _, top, scale = ranking
    target, rate = load_float(step + _TARGET), load_float(step + _RATE)
    aim = tl.minimum(tl.maximum(2 * target - number, 0.0), 1.0)
    best, winner, value, kept, start = -INF, NO_TOKEN, top, tl.zeros([], tl.float64), 0
    gap, odds = 0.0, 0.0
    while start < vocab:
        places = start + tl.arange(0, TILE)
        peak = sanitize(tl.load(peaks + places // SEGMENT, places < vocab, -INF), is_infinite)
        x = sanitize(fetch(values, places, peak >= low), is_infinite)
        is_live, exponent = (x >= low) & (x <= high), exponent_of(x, top, scale)
        weight = tl.where(is_live, tl.exp(exponent), 0.0)
        distance = tl.abs(weight / total - aim) / _WIDTH
        gaps = tl.where(by_surprise, exponent, -_SHARPNESS * distance * distance / (1 + distance))
        score, token = gumbel_max(tl.where(is_live, gaps, -INF), places, rng)
        if score > best:
            best, winner, value = score, token, tl.max(tl.where(places == token, x, -INF))
            gap = tl.max(tl.where(places == token, gaps, -INF))
        odds += tl.sum(tl.where(is_live, tl.exp(gaps), 0.0))
        kept, start = kept + tl.sum(weight), start + TILE
    exponent = exponent_of(value, top, scale)
    excess = (tl.log(kept.to(tl.float32)) - exponent) / LN2 - target
    change = tl.where(by_surprise, -excess, tl.exp(exponent) / total - number)
    return winner, value, saturate(number + rate * change), gap - tl.log(odds)
