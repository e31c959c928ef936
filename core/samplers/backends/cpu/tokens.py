"""Hands a `History` to the kernel, which reads the tokens where they lie if it can."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import Ints
from samplers.backends.cpu.pointers import array_at
from samplers.errors import SamplerError
from samplers.history import PER_ROW, History

_TOKENS = ("address", "slot_stride", "stride", "itemsize", "slot_count", "capacity")
# The per-row fields and the drafts are the addresses of int64 arrays.
SOURCE = np.dtype([(name, "i8") for name in (*_TOKENS, "draft_count", "drafts", *PER_ROW)])


class Tokens(NamedTuple):
    """A `History` as the kernel takes it."""

    history: History | None  # None if some arrays are copies, which hold for one step
    arrays: tuple[Any, ...]  # held because `source` has their addresses
    source: Any
    is_plain: bool  # otherwise a row must be copied to be read


def locate(history: History) -> Tokens:
    try:
        tokens, *given = (np.asarray(getattr(history, f)) for f in ("tokens", "drafts", *PER_ROW))
    except TypeError:
        raise SamplerError("The logits are on the host, so the history must be too.") from None
    lists = [np.ascontiguousarray(array, np.int64) for array in given]
    drafts, is_shared = len(lists[0]), all(map(operator.is_, lists, given))
    place = tokens.ctypes.data, *tokens.strides, tokens.itemsize, *tokens.shape
    source = np.array([(*place, drafts, *[array.ctypes.data for array in lists])], SOURCE)
    is_plain = tokens.itemsize == tokens.strides[1] == 8 and not drafts
    return Tokens(history if is_shared else None, (tokens, *lists), source, is_plain)


@lanewise
def _entry(address: int, number: int) -> int:
    return array_at(address, number + 1, np.int64)[number]


@kernel
def row_position(source: Any, number: int) -> int:
    drafted = max(_entry(source.draft_ends, number) - _entry(source.draft_starts, number), 0)
    return _entry(source.ends, number) - _entry(source.prompt_ends, number) + drafted


@kernel
def row_tokens(source: Any, number: int, reach: int, spare: Ints) -> tuple[Any, int]:
    """The address and length of a row's tokens as int64. If need be, the newest `reach` are copied.

    Bounds are clamped, so that a wrong `History` cannot reach outside its arrays.
    """
    end = min(max(_entry(source.ends, number), 0), source.capacity if source.slot_count else 0)
    start = min(max(_entry(source.starts, number), 0), end)
    draft_end = min(max(_entry(source.draft_ends, number), 0), source.draft_count)
    draft_start = min(max(_entry(source.draft_starts, number), 0), draft_end)
    slot = min(max(_entry(source.slots, number), 0), source.slot_count - 1)
    first_cell = source.address + slot * source.slot_stride
    if len(spare) == 0:
        return first_cell + 8 * start, end - start
    room = min(len(spare), reach)
    drafted = min(draft_end - draft_start, room)
    stored = min(end - start, room - drafted)
    _widen(first_cell + (end - stored) * source.stride, source, spare[:stored])
    for at in range(drafted):
        spare[stored + at] = _entry(source.drafts, draft_end - drafted + at)
    return np.int64(spare.ctypes.data), stored + drafted


@kernel
def _widen(address: int, source: Any, target: Ints) -> None:
    if source.itemsize == source.stride == 4:  # as engines hold them; this loop is vectorised
        tokens = array_at(address, len(target), np.int32)
        for at in range(len(target)):
            target[at] = tokens[at]
        return
    for at in range(len(target)):
        cell, is_long = address + at * source.stride, source.itemsize == 8
        target[at] = array_at(cell, 1, np.int64)[0] if is_long else array_at(cell, 1, np.int32)[0]
