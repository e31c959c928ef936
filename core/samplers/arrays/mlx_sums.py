"""Float sums along the last axis, in blocks.

MLX's CPU adds one by one, which in float32 would lose a long tail, and Metal has no float64.
"""

from __future__ import annotations

import mlx.core as mx

from samplers.arrays.numpy_ops import Array

_BLOCK = 32


def total(x: Array) -> Array:
    while x.shape[-1] > _BLOCK:
        x = _padded(x).reshape(*x.shape[:-1], _BLOCK, -1).sum(axis=-2)
    return x.sum(axis=-1, keepdims=True)


def running_total(x: Array) -> Array:
    """For terms of at least 0. It never falls, and a term of 0 leaves it exactly as it was."""
    *rows, size = x.shape
    if size <= 2 * _BLOCK:
        return x.cumsum(axis=-1)
    within = _padded(x).reshape(*rows, -1, _BLOCK).cumsum(axis=-1)
    ends = running_total(within[..., -1])[..., None]
    starts = mx.concatenate([mx.zeros_like(ends[..., :1, :]), ends[..., :-1, :]], axis=-2)
    # `ends` was added up in another order, so the two could differ in the last place.
    sums = mx.where(within == within[..., -1:], ends, mx.minimum(starts + within, ends))
    return sums.reshape(*rows, -1)[..., :size]


def _padded(x: Array) -> Array:
    spare = -x.shape[-1] % _BLOCK
    return mx.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, spare)]) if spare else x
