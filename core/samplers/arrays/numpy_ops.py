"""The table of array operations, on NumPy. Other libraries' tables override what differs."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

Array = Any

# NumPy's C interface fixes where an array keeps the address of its data: right after the object's
# header. Asking `x.ctypes` for it takes as long as a pass over a row of logits.
_DATA_FIELD, _pointer_at = object.__basicsize__, ctypes.c_size_t.from_address


def overlaps(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """Return whether entries of an array may share memory, as in a broadcast or sliding window."""
    extent = itemsize
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += stride * (size - 1)
    return False


class Ops:
    """Array operations on NumPy, and the base class for those of other libraries.

    Reductions, sorts and gathers work along the last axis, and reductions keep it.
    """

    on_host = True
    is_lazy = False  # whether each operation adds to a graph, so that fewer are worth some work
    device: Any = None  # torch's own

    @property
    def longest_sort(self) -> int:
        """Return the longest row to sort. A longer one is quicker to halve with `partition`."""
        return sys.maxsize

    exp: Any = staticmethod(np.exp)
    expm1: Any = staticmethod(np.expm1)
    log: Any = staticmethod(np.log)
    log1p: Any = staticmethod(np.log1p)
    sqrt: Any = staticmethod(np.sqrt)
    where: Any = staticmethod(np.where)
    minimum: Any = staticmethod(np.minimum)
    maximum: Any = staticmethod(np.maximum)
    clip: Any = staticmethod(np.clip)
    searchsorted: Any = staticmethod(np.searchsorted)

    def shares_memory(self, other: Ops) -> bool:
        """Return whether `upload` takes the arrays of `other` without waiting."""
        return other is self or (self.on_host and other.on_host)

    def quiet(self) -> AbstractContextManager[Any]:
        """Return a context with no floating-point warnings and no gradients."""
        return np.errstate(all="ignore")

    def fused(self, function: Callable[..., Array]) -> Callable[..., Array]:
        """Return `function`, compiled if possible. It takes this table, then arrays and sizes.

        It is traced again for each shape and size, so none may grow at every step. Its float
        constants must be exact in seven digits.
        """
        return function

    def along_with(self, result: Array, kept: Sequence[Array]) -> Array:
        """Return `result`, and make a lazy library compute `kept` together with it."""
        return result

    def upload(self, values: Array) -> Array:
        """Return an array of the host or of this device on this device, without waiting."""
        return np.asarray(values)

    def zeros(self, size: Any, dtype: str) -> Array:
        return np.zeros(size, dtype)

    def arange(self, size: int) -> Array:
        return np.arange(size)

    def astype(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype, copy=False)

    def copy(self, x: Array) -> Array:
        return np.array(x, order="C")

    def writable(self, x: Array) -> Array:
        """Return `x` if its rows can be changed in place, or else a copy."""
        flags = x.flags
        is_own = flags.c_contiguous or not overlaps(x.shape, x.strides, x.itemsize)
        return x if is_own and flags.writeable else self.copy(x)

    def put(self, x: Array, indices: Array, values: Array) -> Array:
        """Set `x[indices] = values` along the first axis, and return the result."""
        x[indices] = values
        return x

    def take(self, x: Array, indices: Array) -> Array:
        return np.take_along_axis(x, indices, axis=-1)

    def max(self, x: Array) -> Array:
        return x.max(axis=-1, keepdims=True)

    def argmax(self, x: Array) -> Array:
        """Return the index of each row's maximum, which is the lowest among ties."""
        return x.argmax(axis=-1, keepdims=True)

    def sum(self, x: Array) -> Array:
        return x.sum(axis=-1, keepdims=True)

    def cumsum(self, x: Array) -> Array:
        # NumPy adds one by one, which in float32 would lose a long tail.
        return x.cumsum(axis=-1, dtype=np.float64).astype(x.dtype)

    def largest(self, x: Array, count: int) -> Array:
        """Return the `count` largest values, in descending order."""
        if count < x.shape[-1]:
            x = np.partition(x, -count, axis=-1)[:, -count:]
        return np.sort(x, axis=-1)[:, ::-1]

    def partition(self, x: Array, place: int) -> Array:
        """Return each row with no greater value before `place` than at it, and no smaller after."""
        return np.partition(x, place, axis=-1)

    def sort(self, x: Array) -> Array:
        return np.sort(x, axis=-1)

    def argsort(self, x: Array) -> Array:
        return np.argsort(x, axis=-1)

    def add_at(self, size: int, indices: Array, values: Array) -> Array:
        """Return `size` zeros, with each of `values` added at its index."""
        result = np.zeros(size, values.dtype)
        np.add.at(result, indices.ravel(), values.ravel())
        return result

    def max_at(self, size: int, indices: Array, values: Array) -> Array:
        """Return `size` zeros, each raised to the largest of the `values` with its index."""
        result = np.zeros(size, values.dtype)
        np.maximum.at(result, indices.ravel(), values.ravel())
        return result

    def repeat_lengths(self, tokens: Array, known: Array, depth: int) -> Array:
        """Return for how many places what follows each token equals the start of its row.

        The last `depth` columns are only compared. `known` is true up to some column of each row.
        """
        width = tokens.shape[1] - depth
        matching = known[:, :width]
        lengths = self.astype(matching, "int64") * 0
        for back in range(depth):
            before = slice(back + 1, back + 1 + width)
            is_equal = tokens[:, before] == tokens[:, back : back + 1]
            matching = matching & known[:, before] & is_equal
            lengths = lengths + matching
        return lengths

    @staticmethod
    def address(x: Array) -> int:
        """Return the address of a NumPy array's data."""
        return _pointer_at(id(x) + _DATA_FIELD).value

    def layout(self, x: Array) -> tuple[int, int, int]:
        """Return the address of a 2-D array on the host, and its two strides in bytes."""
        row, column = x.strides
        return _pointer_at(id(x) + _DATA_FIELD).value, row, column
