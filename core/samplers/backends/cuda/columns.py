"""Turns arrays of integers into the kernel's columns, wherever they lie."""

from __future__ import annotations

from typing import Any

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends.cuda.launch import CARGO_BYTES, Launch

Column = tuple[int, int, int, int]  # the fields of a `launch.Column`

_LARGEST = 2**60


def constant(value: int) -> Column:
    return max(min(value, _LARGEST), -_LARGEST), 0, 0, False


def sequence(first: int, step: int) -> Column:
    return first, step, 0, False


def in_place(array: Array) -> Column:
    """Return the column for the last axis of a tensor that the device can read."""
    width = array.itemsize
    return array.data_ptr(), array.stride()[-1] * width, width, False


def fill(target: Any, column: Column) -> None:
    """Write a `launch.Column`, in a third of the time that assigning the tuple takes."""
    target.origin, target.stride, target.width, target.is_cargo = column


class Cargo:
    """Passes host arrays to one launch, inside its argument or else in one upload."""

    def __init__(self, xp: Ops, launch: Launch) -> None:
        self._xp, self._launch = xp, launch
        self._room = memoryview(launch.cargo).cast("B")
        self._bytes = bytearray()
        self._held: list[Array] = []  # uploads, until the launch is queued behind them

    def __len__(self) -> int:
        return len(self._bytes) + len(self._held)

    def start(self) -> None:
        self._bytes.clear()
        self._held.clear()

    def column(self, array: Array) -> Column:
        """Return the column for a flat array of any library and device."""
        if isinstance(array, np.ndarray):
            return self.carry(array)
        if array.device == self._xp.device:
            return in_place(array)
        return self.carry(array.numpy()) if array.is_cpu else in_place(self.upload(array))

    def carry(self, array: Any) -> Column:
        """Return the column for a NumPy array."""
        offset = len(self._bytes)
        self._bytes += array.tobytes()
        return offset, array.itemsize, array.itemsize, True

    def upload(self, array: Array) -> Array:
        """Return an array on the device."""
        self._held.append(self._xp.upload(array))
        return self._held[-1]

    def load(self) -> None:
        """Put what is carried where the kernel will find it."""
        if (size := len(self._bytes)) <= CARGO_BYTES:
            self._room[:size], self._launch.uploaded_cargo = self._bytes, 0
        else:
            carried = np.frombuffer(self._bytes.copy(), np.uint8)
            self._launch.uploaded_cargo = self.upload(carried).data_ptr()
