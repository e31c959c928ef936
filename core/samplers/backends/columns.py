"""Passes a column of integers to a kernel as one int64, so that no dtype needs a copy or a compile.

The two low bits, which an aligned address leaves free, say what the rest is.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from samplers.arrays import NUMPY

TAG_BITS = 2
TAG_MASK = 2**TAG_BITS - 1
CONSTANT = 0  # the rest is the value of every entry
INT32, INT64 = 1, 2  # the rest is the address of a dense array
ROW_NUMBER = 3  # each entry is its own index

_LARGEST = 2**60


def of_constant(value: int | None) -> int:
    """Return the column that is `value` throughout, or for None the one that counts from 0."""
    return ROW_NUMBER if value is None else max(min(value, _LARGEST), -_LARGEST) << TAG_BITS


def of_array(array: Any) -> int:
    """Return the column for a NumPy array or a torch tensor, which the caller must keep alive."""
    address = NUMPY.address(array) if isinstance(array, np.ndarray) else array.data_ptr()
    return address | (INT64 if array.itemsize == 8 else INT32)
