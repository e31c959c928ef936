"""The one compiled function that Python calls: it takes rows in turn and runs them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from samplers.backends.cpu import draw, halves, interpreter
from samplers.backends.cpu.compiling import compile_entry, kernel, source_digest
from samplers.backends.cpu.control import Past
from samplers.backends.cpu.floats import BLOCK, INF, Floats, Ints
from samplers.backends.cpu.masks import apply_mask
from samplers.backends.cpu.pointers import array_at, take_ticket
from samplers.backends.cpu.row import read, write
from samplers.backends.cpu.scratch import new_row, notes_in, scratch_at, wide_values
from samplers.backends.cpu.tokens import SOURCE, position_of, row_tokens, span_of
from samplers.backends.encoding import STEP, TOP, Code
from samplers.backends.interface import DRAW, RUN, WRITE
from samplers.backends.rows import NOTES

DTYPES = ("float32", "float16", "bfloat16")
_FLOAT32, _BFLOAT16 = DTYPES.index("float32"), DTYPES.index("bfloat16")


# A slot of the table: the three arrays of a `Code`, each as an address and a length, and the rest.
_CODE = ("steps", "step_count", "ids", "id_count", "floats", "float_count")
_FACTS = ("reads_row", "reach", "greedy", "end_token", "key_low", "key_high")
JOB = np.dtype([(name, "i8") for name in _CODE + _FACTS])
# What only some steps have for each row: the address of its mask or 0, and its `Draw`'s number.
EXTRA = np.dtype([("mask", "i8"), ("mask_words", "i4"), ("number", "f4")])
_EXTRA_BYTES = EXTRA.itemsize
_NOT_DRAWN = -2


class _Logits(NamedTuple):
    address: int
    vocab: int
    dtype: int


@kernel
def _copy(source: Floats, target: Floats, count: int) -> None:
    for at in range(count):
        target[at] = source[at]


@kernel
def _fetch(logits: _Logits, wide: Floats) -> None:
    """Bring a row of logits into `wide`, as whole blocks of float32."""
    address, vocab, dtype = logits
    if dtype == _FLOAT32:
        _copy(array_at(address, vocab, np.float32), wide, vocab)
    else:
        halves.widen(array_at(address, vocab, np.uint16), wide, dtype == _BFLOAT16)
    for at in range(vocab, len(wide)):
        wide[at] = -INF


@kernel
def _process_row(
    task: int,
    logits: _Logits,
    job: Any,
    extra: Any,
    past: Past,
    rng: draw.RngState,
    scratch: Floats,
) -> int:
    """Run a row's program. Return the drawn token if it could be had on the way."""
    address, vocab, dtype = logits
    given = array_at(address, vocab, np.float32)
    in_place = dtype == _FLOAT32 and (vocab % BLOCK == 0 or not job.reads_row)
    row = new_row(given if in_place else wide_values(scratch, vocab), scratch, vocab)
    if not in_place:
        _fetch(logits, row.values)
    number = 0.0
    if len(extra):
        number = np.float64(extra[0].number)
        if extra[0].mask:
            mask = array_at(extra[0].mask, np.int64(extra[0].mask_words), np.int32)
            apply_mask(row.values[:vocab], mask, job.end_token)
    code = Code(
        array_at(job.steps, job.step_count, STEP),
        array_at(job.ids, job.id_count, np.int64),
        array_at(job.floats, job.float_count, np.float64),
    )
    writes = task & WRITE != 0 or dtype != _FLOAT32  # half precision draws from rounded logits
    number, is_pending = interpreter.run(row, code, past, rng, number, writes)
    if len(extra):
        extra[0].number = number
    token = _NOT_DRAWN
    if is_pending:
        if task & DRAW and dtype == _FLOAT32:
            token = draw.draw_from_stage(row, rng)
        if not writes:
            return token
        write(row)
    if dtype != _FLOAT32 and read(row, TOP):
        target = array_at(address, vocab, np.uint16)
        halves.narrow(row.values, row.stage.top, target, dtype == _BFLOAT16)
    elif dtype == _FLOAT32 and not in_place:
        _copy(row.values, given, vocab)
    return token


@kernel
def _draw_row(logits: _Logits, rng: draw.RngState, scratch: Floats) -> int:
    address, vocab, dtype = logits
    in_place = dtype == _FLOAT32 and vocab % BLOCK == 0
    values = array_at(address, vocab, np.float32) if in_place else wide_values(scratch, vocab)
    if not in_place:
        _fetch(logits, values)
    return draw.scan_and_draw(new_row(values, scratch, vocab), values, rng)


@kernel
def _notes_for(source: Any, slot: int, job: Any, scratch: Floats, vocab: int) -> int:
    """Return the address of the request's own notes, or of blank ones that last for this row."""
    if source.notes:
        return source.notes + 8 * NOTES * slot
    address = notes_in(scratch, vocab)
    notes = array_at(address, NOTES if job.reach else 0, np.int64)
    for at in range(len(notes)):
        notes[at] = 0
    return address


@functools.cache
def compiled() -> Callable[..., None]:
    digest = source_digest()

    def run_rows(
        task: int,
        address: int,
        row_stride: int,
        vocab: int,
        dtype: int,
        table: int,
        slots: Ints,
        source_address: int,
        extras: int,
        drawn: int,
        logprobs: int,
        taken: int,
        scratch_address: int,
        spare: int,
        spare_size: int,
    ) -> None:
        """Run the rows whose requests are in `slots`.

        Arrays come as addresses, 0 for none, since those cost less to pass. Threads that share the
        rows count in `taken` those that are spoken for.
        """
        digest  # noqa: B018  (what a function closes over is part of its key in numba's cache)
        source = array_at(source_address, 1, SOURCE)[0]
        scratch = scratch_at(scratch_address, vocab)
        stage = new_row(scratch, scratch, vocab).stage
        stage.wants_logprob = logprobs != 0
        for turn in range(len(slots)):
            row = take_ticket(array_at(taken, 1, np.int64), 0) if taken else turn
            if row >= len(slots):
                return
            slot, logits = slots[row], _Logits(address + row * row_stride, vocab, dtype)
            job, span = array_at(table, slot + 1, JOB)[slot], span_of(source, row, slot)
            extra = array_at(extras + row * _EXTRA_BYTES, 1 if extras else 0, EXTRA)
            position, token, stage.logprob = position_of(span), _NOT_DRAWN, 0.0
            rng = draw.rng_at((job.key_low, job.key_high), position, job.greedy != 0)
            if task & RUN and (job.step_count or (extras and extra[0].mask)):
                start, length = (0, 0)
                if job.reach:
                    copies = array_at(spare, spare_size, np.int64)
                    start, length = row_tokens(source, span, job.reach, copies)
                notes = array_at(_notes_for(source, slot, job, scratch, vocab), NOTES, np.int64)
                past = Past(array_at(start, length, np.int64), max(position, 0), notes)
                token = _process_row(task, logits, job, extra, past, rng, scratch)
            if task & DRAW:
                token = _draw_row(logits, rng, scratch) if token == _NOT_DRAWN else token
                array_at(drawn, row + 1, np.int64)[row] = token
            if logprobs:
                array_at(logprobs, row + 1, np.float32)[row] = 0 if job.greedy else stage.logprob

    number = numba.int64
    signature = (*[number] * 6, number[::1], *[number] * 8)
    return compile_entry(run_rows, signature)
