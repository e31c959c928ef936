"""One thread's working memory, and how a `Row` is laid out in it."""

from typing import Any

import numpy as np

from samplers.backends.cpu.compiling import kernel, view
from samplers.backends.cpu.floats import BLOCK, PER_BLOCK, Floats
from samplers.backends.cpu.pointers import array_at
from samplers.backends.cpu.row import STAGE, Row
from samplers.backends.cpu.selection import SAMPLE
from samplers.backends.cpu.vectors import LANES
from samplers.backends.rows import NOTES

_WIDE, _PACKED, _KEYS, _WEIGHTS, _MARKS, _MARKED, _PEAKS = range(7)
_STAGE_WORDS = 2 * LANES


def new_scratch(vocab: int) -> Floats:
    """Return six lists as long as a row, the peaks, the stage, two lists of blocks, and notes."""
    size = _list_size.py_func(vocab)  # type: ignore[attr-defined]
    lists, blocks = _PEAKS * size + size // PER_BLOCK + _STAGE_WORDS, size // BLOCK
    memory = np.zeros(lists + 2 * blocks + 2 * NOTES + 2 * LANES, np.float32)
    memory = memory[-memory.ctypes.data % 64 // 4 :]  # vectors then lie in one cache line each
    memory.view(np.int32)[lists + blocks :][:blocks] = np.arange(blocks)
    return memory


@kernel
def _list_size(vocab: int) -> int:
    # An odd number of blocks keeps the lists off each other's cache sets.
    return ((vocab + SAMPLE) // BLOCK + 2 | 1) * BLOCK


@view
def scratch_at(address: int, vocab: int) -> Floats:
    """Return the first list of the scratch at `address`, from which `new_row` finds the rest."""
    return array_at(address, _list_size(vocab), np.float32)


@kernel
def notes_in(scratch: Floats, vocab: int) -> Any:
    """Return the address of room for a row's notes."""
    size = _list_size(vocab)
    words = _PEAKS * size + size // PER_BLOCK + _STAGE_WORDS + 2 * (size // BLOCK)
    return np.int64(scratch.ctypes.data) + 4 * words


@view
def wide_values(scratch: Floats, vocab: int) -> Floats:
    return scratch[: (vocab + BLOCK - 1) // BLOCK * BLOCK]


@view
def new_row(values: Floats, scratch: Floats, vocab: int) -> Row:
    start, size = np.int64(scratch.ctypes.data), _list_size(vocab)
    lists, blocks = _PEAKS * size + size // PER_BLOCK + _STAGE_WORDS, size // BLOCK
    return Row(
        values,
        array_at(start + 4 * (_PEAKS * size + size // PER_BLOCK), 1, STAGE)[0],
        array_at(start + 4 * _PEAKS * size, size // PER_BLOCK, np.float32),
        array_at(start + 4 * _PACKED * size, size, np.float32),
        array_at(start + 4 * _KEYS * size, size, np.float32),
        array_at(start + 4 * _WEIGHTS * size, size, np.float32),
        array_at(start + 4 * _MARKS * size, size, np.int32),
        array_at(start + 4 * _MARKED * size, size, np.int32),
        array_at(start + 4 * lists, blocks, np.int32),
        array_at(start + 4 * (lists + blocks), blocks, np.int32),
    )
