"""The table of array operations on MLX. Every entry is lazy, and none changes its arguments."""

from __future__ import annotations

import contextlib
import functools
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from samplers.arrays import mlx_sums
from samplers.arrays.numpy_ops import Array, Ops

_GROUP = 32  # tokens that share a maximum in `max` and `largest`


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

    @property
    def longest_sort(self) -> int:
        return 2048 if _is_on_cpu() else sys.maxsize  # a GPU partitions by sorting

    @staticmethod
    def searchsorted(ordered: Array, values: Array) -> Array:
        return mx.searchsorted(ordered, values)

    def quiet(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def fused(self, function: Callable[..., Array]) -> Callable[..., Array]:
        if _is_on_cpu() and not _has_compiler():
            return function
        return lambda _, *arrays: _compiled(function)(*arrays)

    def along_with(self, result: Array, kept: Sequence[Array]) -> Array:
        # Otherwise their graphs could grow with every step, and no other thread could use them.
        return mx.depends([result], [x for x in kept if isinstance(x, mx.array)])[0]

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
        if x.dtype == mx.int64:  # a GPU scatters no 64-bit values
            halves = (part.astype(mx.int64)[..., None].view(mx.int32) for part in (x, values))
            return self.put(next(halves), indices, next(halves)).view(mx.int64)[..., 0]
        x = x[:]  # a new handle, so that the caller's keeps its values
        x[indices] = values
        return x

    def take(self, x: Array, indices: Array) -> Array:
        return mx.take_along_axis(x, indices, axis=-1)

    def max(self, x: Array) -> Array:
        if x.shape[-1] % _GROUP == 0 and x.shape[-1] > _GROUP**2:  # twice as fast on a CPU
            x = x.reshape(*x.shape[:-1], _GROUP, -1).max(axis=-2)
        return x.max(axis=-1, keepdims=True)

    def argmax(self, x: Array) -> Array:
        return x.argmax(axis=-1, keepdims=True).astype(mx.int64)  # uint32 would wrap below 0

    def sum(self, x: Array) -> Array:
        return mlx_sums.total(x) if x.dtype == mx.float32 else x.sum(axis=-1, keepdims=True)

    def cumsum(self, x: Array) -> Array:
        return mlx_sums.running_total(x) if x.dtype == mx.float32 else x.cumsum(axis=-1)

    def largest(self, x: Array, count: int) -> Array:
        rows, size = x.shape
        if size % _GROUP == 0 and 4 * count * _GROUP <= size:
            # The largest values all lie in the `count` groups with the largest maxima.
            groups = x.reshape(rows, _GROUP, -1)
            best = mx.argpartition(groups.max(axis=1, keepdims=True), -count)[..., -count:]
            x = mx.take_along_axis(groups, best, axis=-1).reshape(rows, -1)
        return mx.sort(mx.topk(x, count) if count < size else x, axis=-1)[:, ::-1]

    def partition(self, x: Array, place: int) -> Array:
        return mx.partition(x, place, axis=-1)

    def argsort(self, x: Array) -> Array:
        return mx.argsort(x, axis=-1).astype(mx.int32)

    def add_at(self, size: int, indices: Array, values: Array) -> Array:
        return mx.zeros(size, values.dtype).at[indices.flatten()].add(values.flatten())

    def max_at(self, size: int, indices: Array, values: Array) -> Array:
        # A GPU scatters no 64-bit values.
        values = values.astype(mx.int32) if values.dtype == mx.int64 else values
        return mx.zeros(size, values.dtype).at[indices.flatten()].maximum(values.flatten())


OPS = MlxOps()


def _is_on_cpu() -> bool:
    return bool(mx.default_device() == mx.cpu)


@functools.cache
def _has_compiler() -> bool:
    """On a CPU, `mx.compile` runs it."""
    return shutil.which("g++") is not None


@functools.cache
def _compiled(function: Callable[..., Array]) -> Callable[..., Array]:
    return mx.compile(functools.partial(function, OPS))
