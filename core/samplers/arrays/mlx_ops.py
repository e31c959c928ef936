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
    is_lazy = True

    exp = staticmethod(mx.exp)
    expm1 = staticmethod(mx.expm1)
    log = staticmethod(mx.log)
    log1p = staticmethod(mx.log1p)
    sqrt = staticmethod(mx.sqrt)
    where = staticmethod(mx.where)
    minimum = staticmethod(mx.minimum)
    maximum = staticmethod(mx.maximum)
    clip = staticmethod(mx.clip)

    @property
    def longest_sort(self) -> int:
        return 2048 if is_on_cpu() else sys.maxsize  # a GPU partitions by sorting

    @staticmethod
    def searchsorted(ordered: Array, values: Array) -> Array:
        return mx.searchsorted(ordered, values)

    def quiet(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def fused(self, function: Callable[..., Array]) -> Callable[..., Array]:
        if is_on_cpu() and not _has_compiler():
            return function
        return lambda _, *arrays: _compiled(function, is_on_cpu())(*arrays)

    def along_with(self, result: Array, kept: Sequence[Array]) -> Array:
        # Otherwise their graphs could grow with every step, and no other thread could use them.
        own = [x for x in kept if isinstance(x, mx.array)]
        return mx.depends([result], own)[0] if own else result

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
        if is_on_cpu() and x.shape[-1] % _GROUP == 0 and x.shape[-1] > _GROUP**2:  # twice as fast
            x = x.reshape(*x.shape[:-1], _GROUP, -1).max(axis=-2)
        return x.max(axis=-1, keepdims=True)

    def argmax(self, x: Array) -> Array:
        return x.argmax(axis=-1, keepdims=True).astype(mx.int64)  # uint32 would wrap below 0

    def sum(self, x: Array) -> Array:
        if x.dtype == mx.float32:
            return mlx_sums.total(x, is_on_cpu())
        return x.sum(axis=-1, keepdims=True)

    def cumsum(self, x: Array) -> Array:
        return (
            mlx_sums.running_total(x, is_on_cpu()) if x.dtype == mx.float32 else x.cumsum(axis=-1)
        )

    def largest(self, x: Array, count: int) -> Array:
        rows, size = x.shape
        if not is_on_cpu():  # a GPU partitions by sorting
            return mx.sort(x, axis=-1)[:, : -count - 1 : -1]
        if size % _GROUP == 0 and 4 * count * _GROUP <= size:
            # The largest values all lie in the `count` groups with the largest maxima.
            groups = x.reshape(rows, _GROUP, -1)
            best = mx.argpartition(groups.max(axis=1, keepdims=True), -count)[..., -count:]
            x = mx.take_along_axis(groups, best, axis=-1).reshape(rows, -1)
        return mx.sort(mx.topk(x, count) if count < size else x, axis=-1)[:, ::-1]

    def partition(self, x: Array, place: int) -> Array:
        return mx.partition(x, place, axis=-1)

    def sort(self, x: Array) -> Array:
        return mx.sort(x, axis=-1)

    def argsort(self, x: Array) -> Array:
        return mx.argsort(x, axis=-1).astype(mx.int32)

    def add_at(self, size: int, indices: Array, values: Array) -> Array:
        return _blank(size, values).at[indices.flatten()].add(values.flatten())

    def max_at(self, size: int, indices: Array, values: Array) -> Array:
        # A GPU scatters no 64-bit values.
        values = values.astype(mx.int32) if values.dtype == mx.int64 else values
        return _blank(size, values).at[indices.flatten()].maximum(values.flatten())

    def repeat_lengths(self, tokens: Array, known: Array, depth: int) -> Array:
        rows, size = tokens.shape
        if not depth:
            return mx.zeros((rows, size), mx.int32)
        # Views in which [row, back, place] is `back + 1` columns after the place.
        shape, strides = (rows, depth, size - depth), (size, 1, 1)
        before, is_known = (mx.as_strided(x, shape, strides, 1) for x in (tokens, known))
        start = mx.as_strided(tokens, shape, (size, 1, 0))
        return mx.cummin(is_known & (before == start), axis=1).sum(axis=1)


OPS = MlxOps()


def is_on_cpu() -> bool:
    """Return whether operations are to run on a CPU, which needs ways of its own."""
    return bool(mx.default_device() == mx.cpu)


def _blank(size: int, like: Array) -> Array:
    """Return zeros to scatter into. A scatter copies them, so a view of one zero will do."""
    return mx.broadcast_to(mx.array(0, like.dtype), (size,))


@functools.cache
def _has_compiler() -> bool:
    """Return whether g++ is installed, which `mx.compile` runs on a CPU."""
    return shutil.which("g++") is not None


@functools.cache
def _compiled(function: Callable[..., Array], on_cpu: bool) -> Callable[..., Array]:
    """Compile a function once for each kind of device, since their graphs differ."""
    return mx.compile(functools.partial(function, OPS))
