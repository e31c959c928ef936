"""Float sums along the last axis.

MLX's CPU adds one by one, which in float32 would lose a long tail. A GPU adds in a tree.
"""

from __future__ import annotations

import mlx.core as mx

from samplers.arrays.numpy_ops import Array

_BLOCK = 32


def total(x: Array, on_cpu: bool) -> Array:
    """Return the sum of each row, as a column."""
    while on_cpu and x.shape[-1] > _BLOCK:
        x = _padded(x).reshape(*x.shape[:-1], _BLOCK, -1).sum(axis=-2)
    return x.sum(axis=-1, keepdims=True)


def running_total(x: Array, on_cpu: bool) -> Array:
    """Return the running sum of terms of at least 0. It never falls, and is level over zeros."""
    if on_cpu:  # Metal has no float64
        return x.astype(mx.float64).cumsum(axis=-1).astype(mx.float32)
    # Neighbouring sums were added up in different orders, so they could differ in the last place.
    return mx.cummax(mx.where(x > 0, x.cumsum(axis=-1), 0.0), axis=-1)


def _padded(x: Array) -> Array:
    spare = -x.shape[-1] % _BLOCK
    return mx.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, spare)]) if spare else x
