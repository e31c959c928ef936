"""Tells the kernel where each row's tokens lie, and reads them there."""

from __future__ import annotations

import array
import operator
from typing import Any, NamedTuple

import numpy as np

from samplers.backends import columns
from samplers.backends.columns import INT32, INT64, ROW_NUMBER, TAG_BITS, TAG_MASK
from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import Ints
from samplers.backends.cpu.pointers import array_at
from samplers.backends.rows import PackedRows
from samplers.errors import SamplerError
from samplers.history import ARRAYS, PER_ROW, FullHistory

BY_ROW, BY_SLOT, PACKED = range(3)  # the forms of `Rows`, `StoredRows` and `PackedRows`

_TOKENS = ("address", "slot_stride", "stride", "itemsize", "slot_count", "capacity")
# The drafts and the per-row fields are columns.
SOURCE = np.dtype(
    [(name, "i8") for name in ("form", *_TOKENS, "draft_count", "drafts", *PER_ROW, "notes")]
)


class Source(NamedTuple):
    """The address of a `SOURCE` record, and all the arrays that must outlive that."""

    address: int
    arrays: tuple[Any, ...]
    history: FullHistory | None  # whose arrays it reads in place, so that it serves the next step
    is_plain: bool  # otherwise a row's tokens must be copied to be read


class Span(NamedTuple):
    """Where one row's tokens lie. The values are the engine's, and may be out of bounds."""

    slot: int
    start: int
    prompt_end: int
    end: int
    draft_start: int
    draft_end: int


def source_of(history: FullHistory, form: int, notes: Any = None) -> Source:
    try:
        tokens, *given = (np.asarray(getattr(history, name)) for name in ARRAYS)
    except TypeError:
        raise SamplerError("The logits are on the host, so the history must be too.") from None
    dense = list(map(np.ascontiguousarray, given))
    constants, drafts = history.constants, len(dense[0])
    packed = [
        columns.of_constant(constants[name]) if name in constants else columns.of_array(field)
        for name, field in zip(ARRAYS[1:], dense, strict=True)
    ]
    place = tokens.ctypes.data, *tokens.strides, tokens.itemsize, *tokens.shape
    is_shared = all(map(operator.is_, dense, given))
    is_plain = tokens.itemsize == tokens.strides[1] == 8 and not drafts
    record = array.array(
        "q", [form, *place, drafts, *packed, 0 if notes is None else notes.ctypes.data]
    )
    return Source(
        record.buffer_info()[0],
        (record, tokens, notes, *dense),
        history if is_shared else None,
        is_plain,
    )


def packed_source(rows: PackedRows) -> Source:
    """Return the source for an engine's torch arrays. `span_of` says what its columns hold."""
    tokens, size = rows.tokens, rows.tokens.itemsize
    dense = rows.columns()
    drafts, slots, prompt_ends, positions, counts = map(columns.of_array, dense)
    place = tokens.data_ptr(), *(step * size for step in tokens.stride()), size, *tokens.shape
    fields = drafts, slots, 0, prompt_ends, positions, 0, counts
    record = array.array("q", [PACKED, *place, len(rows.slots), *fields, 0])
    return Source(record.buffer_info()[0], (record, tokens, *dense), None, False)


@lanewise
def _entry(column: int, index: int) -> int:
    tag = column & TAG_MASK
    if tag == INT64:
        return array_at(column - tag, index + 1, np.int64)[index]
    if tag == INT32:
        return int(array_at(column - tag, index + 1, np.int32)[index])
    return index if tag == ROW_NUMBER else column >> TAG_BITS


@kernel
def span_of(source: Any, row: int, slot: int) -> Span:
    """Return where the tokens lie for a row whose request is in `slot` of the table."""
    at = slot if source.form == BY_SLOT else row
    end, draft_end = _entry(source.ends, at), _entry(source.draft_ends, at)
    if source.form == PACKED:  # those two are the row's position and its number of drafts
        prompt_end = _entry(source.prompt_ends, slot)
        return Span(slot, 0, prompt_end, end + 1 - draft_end, row + 1 - draft_end, row + 1)
    start, prompt_end = _entry(source.starts, at), _entry(source.prompt_ends, at)
    draft_start = _entry(source.draft_starts, at)
    return Span(_entry(source.slots, at), start, prompt_end, end, draft_start, draft_end)


@lanewise
def position_of(span: Span) -> int:
    """Return the length of a row's output, drafts included."""
    return span.end - span.prompt_end + max(span.draft_end - span.draft_start, 0)


@kernel
def row_tokens(source: Any, span: Span, reach: int, spare: Ints) -> tuple[Any, int]:
    """Return the address and number of a row's tokens as int64.

    Unless `spare` is empty, the newest `reach` are copied there. Bounds are clamped, so that a
    wrong `History` cannot reach outside its arrays.
    """
    end = min(max(span.end, 0), source.capacity if source.slot_count else 0)
    start = min(max(span.start, 0), end)
    draft_end = min(max(span.draft_end, 0), source.draft_count)
    draft_start = min(max(span.draft_start, 0), draft_end)
    first_cell = source.address + min(max(span.slot, 0), source.slot_count - 1) * source.slot_stride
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
