"""The one compiled function that Python calls: it takes rows in turn and runs them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from samplers.backends.cpu import draw, halves, interpreter
from samplers.backends.cpu.compiling import compile_entry, kernel, source_digest
from samplers.backends.cpu.floats import BLOCK, INF, Floats, Ints
from samplers.backends.cpu.masks import apply_mask
from samplers.backends.cpu.pointers import array_at, take_ticket
from samplers.backends.cpu.row import read
from samplers.backends.cpu.scratch import new_row, wide_values
from samplers.backends.cpu.statistics import scan
from samplers.backends.cpu.tokens import SOURCE, row_position, row_tokens
from samplers.backends.encoding import STEP, TOP, Code

PROCESS, DRAW = 1, 2  # bits of a task
DTYPES = ("float32", "float16", "bfloat16")
_FLOAT32, _BFLOAT16 = DTYPES.index("float32"), DTYPES.index("bfloat16")


# Three arrays of a `Code`, each as an address and a length, and then the facts of one row.
_CODE = ("steps", "step_count", "ids", "id_count", "floats", "float_count")
_FACTS = ("reads_row", "reach", "greedy", "end_token", "key_low", "key_high", "number_address")
_MASK = ("mask_address", "mask_words")  # the address is 0 if the row has none
JOB = np.dtype([(name, "i8") for name in _CODE + _FACTS + _MASK])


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
    logits: _Logits, job: Any, tokens: Ints, position: int, dice: draw.Dice, scratch: Floats
) -> None:
    address, vocab, dtype = logits
    given = array_at(address, vocab, np.float32)
    in_place = dtype == _FLOAT32 and (vocab % BLOCK == 0 or not job.reads_row)
    row = new_row(given if in_place else wide_values(scratch, vocab), scratch, vocab)
    if not in_place:
        _fetch(logits, row.values)
    if job.mask_address:
        mask = array_at(job.mask_address, job.mask_words, np.int32)
        apply_mask(row.values[:vocab], mask, job.end_token)
    code = Code(
        array_at(job.steps, job.step_count, STEP),
        array_at(job.ids, job.id_count, np.int64),
        array_at(job.floats, job.float_count, np.float64),
    )
    number = array_at(job.number_address, 1, np.float32)
    number[0] = interpreter.run(row, code, tokens, position, dice, np.float64(number[0]))
    if dtype != _FLOAT32 and read(row, TOP):
        target = array_at(address, vocab, np.uint16)
        halves.narrow(row.values, row.stage.top, target, dtype == _BFLOAT16)
    elif dtype == _FLOAT32 and not in_place:
        _copy(row.values, given, vocab)


@kernel
def _draw_row(logits: _Logits, dice: draw.Dice, scratch: Floats) -> int:
    address, vocab, dtype = logits
    in_place = dtype == _FLOAT32 and vocab % BLOCK == 0
    values = array_at(address, vocab, np.float32) if in_place else wide_values(scratch, vocab)
    if not in_place:
        _fetch(logits, values)
    peaks = new_row(values, scratch, vocab).peaks
    top = scan(values, peaks)
    if top == -INF:
        return -1
    return draw.draw(values, peaks, top, dice)


@functools.cache
def compiled() -> Callable[..., None]:
    digest = source_digest()

    def run_rows(
        task: int,
        address: int,
        row_stride: int,
        vocab: int,
        dtype: int,
        jobs: Any,
        source: Any,
        drawn: Ints,
        taken: Ints,
        scratch: Floats,
        spare: Ints,
    ) -> None:
        """Threads that share the rows count in `taken` those that are spoken for."""
        digest  # noqa: B018  (what a function closes over is part of its key in numba's cache)
        for turn in range(len(jobs)):
            number = take_ticket(taken, 0) if len(taken) else turn
            if number >= len(jobs):
                return
            job, logits = jobs[number], _Logits(address + number * row_stride, vocab, dtype)
            position = row_position(source[0], number)
            dice = draw.dice_at((job.key_low, job.key_high), position, job.greedy != 0)
            if task & PROCESS and (job.step_count or job.mask_address):
                start, length = (0, 0)
                if job.reach:
                    start, length = row_tokens(source[0], number, job.reach, spare)
                tokens = array_at(start, length, np.int64)
                _process_row(logits, job, tokens, position, dice, scratch)
            if task & DRAW:
                drawn[number] = _draw_row(logits, dice, scratch)

    ints = numba.int64[::1]
    records = (numba.from_dtype(JOB)[::1], numba.from_dtype(SOURCE)[::1])
    signature = (
        *[numba.int64] * 5,
        *records,
        ints,
        ints,
        numba.float32[::1],
        ints,
    )
    return compile_entry(run_rows, signature)
