"""The arguments of one kind of primitive, for all the rows of a group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from samplers.arrays import Array, Ops
from samplers.arrays.statistics import FLOAT32_MAX as FLOAT32_MAX

T = TypeVar("T")

FLOAT32_TINY = float(np.finfo(np.float32).tiny)
_UNBOUNDED = 2**31 - 1


class Arguments:
    """A primitive's arguments for the rows of a group, uploaded on first use and then kept."""

    def __init__(
        self, xp: Ops, steps: Sequence[Any], occurrence: int, leaders: int | None = None
    ) -> None:
        self.xp, self.steps = xp, steps
        self.occurrence = occurrence  # how many ceilings came earlier in the chain
        self.leaders = leaders  # if known, a rank past which every live token ties with the last
        self.has_warned = False
        self._kept: dict[Any, Any] = {}

    def floats(self, field: str) -> Array:
        """Return a field as a `[rows, 1]` column of floats."""
        return self._keep(field, lambda: self.upload_floats(np.c_[self._values(field)]))

    def ints(self, field: str) -> Array:
        """Return a field as a `[rows, 1]` column of integers, with a huge number for `None`."""
        return self._keep(field, lambda: self.upload_ints(np.c_[self._values(field)]))

    def largest(self, field: str) -> Any:
        """Return the largest magnitude of a field, without reading the device."""
        return self._keep((field, max), lambda: max(map(abs, self._values(field))))

    def are_all(self, field: str, value: Any) -> bool:
        """Return whether a field has this value in every row, without reading the device."""
        return self._keep((field, all, value), lambda: set(self._values(field)) == {value})

    def table(self, build: Callable[[Arguments], T]) -> T:
        return self._keep(build, lambda: build(self))

    def upload_floats(self, values: Any) -> Array:
        return self.xp.upload(np.clip(values, -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32))

    def upload_ints(self, values: Any) -> Array:
        return self.xp.upload(np.asarray(values, np.int64))

    def _values(self, field: str) -> list[Any]:
        values = (getattr(step, field) for step in self.steps)
        return [_UNBOUNDED if value is None else value for value in values]

    def _keep(self, key: Any, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]
