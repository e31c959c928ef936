"""Finds a row's slot in the table, and its place in the history.

A launch covers the rows from `first` on, and a program's scratch goes by its place among those.
The history's fields are columns, as `samplers.backends.columns` packs them.
"""

import triton
import triton.language as tl

from samplers.backends import columns
from samplers.backends.triton.layout import CODE, JOB_SIZE, STAGE_COUNT, STAGE_SIZE

_TAG_BITS, _TAG_MASK = tl.constexpr(columns.TAG_BITS), tl.constexpr(columns.TAG_MASK)
_INT32, _INT64 = tl.constexpr(columns.INT32), tl.constexpr(columns.INT64)
_CONSTANT, _ROW_NUMBER = tl.constexpr(columns.CONSTANT), tl.constexpr(columns.ROW_NUMBER)

# Arguments that change from step to step, and for which a kernel must not be compiled again.
HEAD = ["slots", "last_slot", "first", "number"]
POSITIONS = ["is_packed", "prompt_ends", "ends", "draft_starts", "draft_ends"]


@triton.jit
def load_array(column, index, mask):
    """Return entries, as int64, of a column that is an array. Outside the mask they are 0."""
    tag = column.to(tl.int64) & _TAG_MASK
    address = column.to(tl.int64) - tag
    narrow = tl.load(address.to(tl.pointer_type(tl.int32)) + index, mask & (tag == _INT32), 0)
    return narrow + tl.load(
        address.to(tl.pointer_type(tl.int64)) + index, mask & (tag == _INT64), 0
    )


@triton.jit
def load_column(column, index):
    """Return one entry of any column, as int64."""
    tag = column & _TAG_MASK
    entry = tl.where(tag == _ROW_NUMBER, index, load_array(column, index, tag != _CONSTANT))
    return tl.where(tag == _CONSTANT, column.to(tl.int64) >> _TAG_BITS, entry)


@triton.jit
def clamp(number, most):
    return tl.maximum(tl.minimum(number.to(tl.int64), most), 0)


@triton.jit
def find_row(slots, last_slot, first):
    """Return this program's place in the scratch, its row of the logits, and that row's slot."""
    place = tl.program_id(0).to(tl.int64)
    return place, first + place, clamp(load_column(slots, first + place), last_slot)


@triton.jit
def find_stage(jobs, slot, number):
    """Return the slot's job, its bytecode, and its stage `number`, or else a blank one."""
    job = jobs + slot * JOB_SIZE
    code = tl.load(job + CODE).to(tl.pointer_type(tl.int32))
    return job, code, code + tl.minimum(number, tl.load(job + STAGE_COUNT)) * STAGE_SIZE


@triton.jit
def find_ends(row, is_packed, ends, draft_starts, draft_ends):
    """Return where a row's stored tokens end, and where its drafts start and end.

    For `PackedRows`, `ends` holds the positions and `draft_ends` the numbers of drafts.
    """
    end, draft_end = load_column(ends, row), load_column(draft_ends, row)
    return (
        tl.where(is_packed != 0, end + 1 - draft_end, end),
        tl.where(is_packed != 0, row + 1 - draft_end, load_column(draft_starts, row)),
        tl.where(is_packed != 0, row + 1, draft_end),
    )


@triton.jit
def position_of(row, slot, is_packed, prompt_ends, ends, draft_starts, draft_ends):
    """Return the length of the output, and how much of that is drafts."""
    end, draft_start, draft_end = find_ends(row, is_packed, ends, draft_starts, draft_ends)
    drafts = tl.maximum(draft_end - draft_start, 0)
    return end - load_column(prompt_ends, tl.where(is_packed != 0, slot, row)) + drafts, drafts
