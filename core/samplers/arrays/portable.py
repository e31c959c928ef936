"""The `xp` that a `Call` is given. These operations are public, unlike the tables behind them."""

from __future__ import annotations

import numbers
from collections.abc import Callable

from samplers.arrays import Array, Ops, dtype_name
from samplers.errors import SamplerError, quote


class Portable:
    """Array operations that give the same results on every library."""

    def __init__(self, xp: Ops, dtype: str, next_uniform: Callable[[int], Array]) -> None:
        self._xp, self._dtype, self._next_uniform = xp, dtype, next_uniform

    def exp(self, x: Array) -> Array:
        return self._xp.exp(self.astype(x, self._dtype))

    def log(self, x: Array) -> Array:
        return self._xp.log(self.astype(x, self._dtype))

    def sqrt(self, x: Array) -> Array:
        return self._xp.sqrt(self.astype(x, self._dtype))

    def abs(self, x: Array) -> Array:
        return abs(self._counted(self._array(x)))

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        return self._xp.where(self.astype(condition, "bool"), self._array(a), self._array(b))

    def minimum(self, a: Array, b: Array) -> Array:
        return self._xp.minimum(self._array(a), self._array(b))

    def maximum(self, a: Array, b: Array) -> Array:
        return self._xp.maximum(self._array(a), self._array(b))

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        x = x if low is None else self.maximum(x, low)
        return x if high is None else self.minimum(x, high)

    def arange(self, size: int) -> Array:
        return self._xp.arange(size)

    def astype(self, x: Array, dtype: str) -> Array:
        x = self._array(x)
        return x != 0 if dtype == "bool" else self._xp.astype(x, dtype)

    def max(self, x: Array) -> Array:
        return self._xp.max(x)

    def argmax(self, x: Array) -> Array:
        return self._xp.argmax(self._counted(x))

    def sum(self, x: Array) -> Array:
        return self._xp.sum(self._counted(x))

    def mean(self, x: Array) -> Array:
        return self._xp.sum(self.astype(x, self._dtype)) / x.shape[-1]

    def softmax(self, x: Array) -> Array:
        x = self.astype(x, self._dtype)
        weights = self._xp.exp(x - self._xp.max(x))
        return weights / self._xp.sum(weights)

    def sort(self, x: Array) -> Array:
        """Return each row in ascending order."""
        return self._xp.sort(self._counted(x))

    def cumsum(self, x: Array) -> Array:
        return self._xp.cumsum(self._counted(x))

    def largest(self, x: Array, count: int) -> Array:
        return self._xp.largest(self._counted(x), count)

    def take(self, x: Array, indices: Array) -> Array:
        """Gather along each row. An index outside the row reads the nearer end.

        An unchecked index would bring down a CUDA context.
        """
        xp, size = self._xp, x.shape[-1]
        x, indices = (a if a.ndim > 1 else a[None] for a in (x, xp.astype(indices, "int64")))
        indices = xp.clip(xp.where(indices < 0, indices + size, indices), 0, size - 1)
        if len(x) == 1:
            return x[0][indices]
        return xp.take(x, indices + xp.zeros((len(x), 1), "int64"))

    def uniform(self, size: int) -> Array:
        """Return `[rows, size]` new random numbers, all above 0 and below 1."""
        if not isinstance(size, numbers.Integral) or size < 0:
            raise SamplerError(
                f"uniform takes how many numbers each row needs, 0 or more; got {quote(size)}."
            )
        return self._xp.astype(self._next_uniform(int(size)), self._dtype)

    def _array(self, value: Array) -> Array:
        if isinstance(value, bool):
            return self._array(int(value)) != 0
        if isinstance(value, numbers.Integral):
            return self._xp.zeros((), "int32") + int(value)
        if isinstance(value, numbers.Real):
            return self._xp.zeros((), self._dtype) + float(value)
        return value

    def _counted(self, x: Array) -> Array:
        return self._xp.astype(x, "int32") if dtype_name(x) == "bool" else x
