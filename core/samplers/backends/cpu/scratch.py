"""One thread's working memory, and how a `Row` is laid out in it."""

import numpy as np

from samplers.backends.cpu.compiling import kernel, view
from samplers.backends.cpu.floats import BLOCK, PER_BLOCK, Floats
from samplers.backends.cpu.pointers import array_at
from samplers.backends.cpu.row import STAGE, Row
from samplers.backends.cpu.selection import SAMPLE
from samplers.backends.cpu.vectors import LANES

_WIDE, _PACKED, _KEYS, _WEIGHTS, _MARKS, _MARKED, _PEAKS = range(7)


def new_scratch(vocab: int) -> Floats:
    """Six lists as long as a row, the peaks, and the stage."""
    size = _list_size.py_func(vocab)  # type: ignore[attr-defined]
    memory = np.zeros(_PEAKS * size + size // PER_BLOCK + 2 * LANES, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :]  # vectors then lie in one cache line each


@kernel
def _list_size(vocab: int) -> int:
    # An odd number of blocks keeps the lists off each other's cache sets.
    return ((vocab + SAMPLE) // BLOCK + 2 | 1) * BLOCK


@view
def wide_values(scratch: Floats, vocab: int) -> Floats:
    return scratch[: (vocab + BLOCK - 1) // BLOCK * BLOCK]


@view
def new_row(values: Floats, scratch: Floats, vocab: int) -> Row:
    start, size = np.int64(scratch.ctypes.data), _list_size(vocab)
    return Row(
        values,
        array_at(start + 4 * (_PEAKS * size + size // PER_BLOCK), 1, STAGE)[0],
        array_at(start + 4 * _PEAKS * size, size // PER_BLOCK, np.float32),
        array_at(start + 4 * _PACKED * size, size, np.float32),
        array_at(start + 4 * _KEYS * size, size, np.float32),
        array_at(start + 4 * _WEIGHTS * size, size, np.float32),
        array_at(start + 4 * _MARKS * size, size, np.int32),
        array_at(start + 4 * _MARKED * size, size, np.int32),
    )
