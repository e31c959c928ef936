"""The table of array operations on MLX. Every entry is lazy, and none changes its arguments."""

from __future__ import annotations

import contextlib
from typing import Any

import mlx.core as mx
import numpy as np

from samplers.arrays.numpy_ops import Array, Ops


class MlxOps(Ops):
    on_host = False  # reading a value would force all the work before it

    exp = staticmethod(mx.exp)
    expm1 = staticmethod(mx.expm1)
    log = staticmethod(mx.log)
    log1p = staticmethod(mx.log1p)
    where = staticmethod(mx.where)
    minimum = staticmethod(mx.minimum)
    maximum = staticmethod(mx.maximum)
    clip = staticmethod(mx.clip)

    @staticmethod
    def searchsorted(ordered: Array, values: Array) -> Array:
        return mx.searchsorted(ordered, values)

    def quiet(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def upload(self, values: Array) -> Array:
        return values if isinstance(values, mx.array) else mx.array(np.asarray(values))

    def zeros(self, size: Any, dtype: str) -> Array:
        return mx.zeros(size, getattr(mx, dtype))

    def arange(self, size: int) -> Array:
        return mx.arange(size)

    def astype(self, x: Array, dtype: str) -> Array:
        return x.astype(getattr(mx, dtype))

    def copy(self, x: Array) -> Array:
        return x

    def writable(self, x: Array) -> Array:
        return x

    def put(self, x: Array, indices: Array, values: Array) -> Array:
        x = x[:]  # a new handle, so that the caller's keeps its values
        x[indices] = values
        return x

    def take(self, x: Array, indices: Array) -> Array:
        return mx.take_along_axis(x, indices, axis=-1)

    def max(self, x: Array) -> Array:
        return x.max(axis=-1, keepdims=True)

    def argmax(self, x: Array) -> Array:
        return x.argmax(axis=-1, keepdims=True).astype(mx.int32)  # uint32 would wrap below 0

    def sum(self, x: Array) -> Array:
        return x.sum(axis=-1, keepdims=True)

    def cumsum(self, x: Array) -> Array:
        return x.cumsum(axis=-1)

    def largest(self, x: Array, count: int) -> Array:
        return mx.sort(mx.topk(x, count) if count < x.shape[-1] else x, axis=-1)[:, ::-1]

    def argsort(self, x: Array) -> Array:
        return mx.argsort(x, axis=-1).astype(mx.int32)

    def add_at(self, size: int, indices: Array, values: Array) -> Array:
        return mx.zeros(size, values.dtype).at[indices.flatten()].add(values.flatten())

    def max_at(self, size: int, indices: Array, values: Array) -> Array:
        # A GPU scatters no 64-bit values.
        values = values.astype(mx.int32) if values.dtype == mx.int64 else values
        return mx.zeros(size, values.dtype).at[indices.flatten()].maximum(values.flatten())


OPS = MlxOps()
