"""The Python side of a step: hands the kernel addresses, and shares the rows among threads."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from samplers.arrays import Array, Ops, dtype_name
from samplers.backends.cpu import entry, threads
from samplers.backends.cpu.scratch import new_scratch
from samplers.backends.cpu.tokens import Tokens, locate
from samplers.backends.encoding import Code, encode
from samplers.backends.interface import Masks, Program, Row, constrained
from samplers.history import History
from samplers.primitives import Edit

_WORK_PER_THREAD = 400_000  # logits and tokens; fewer are done before another thread has woken
_NOTHING = np.zeros(0, np.int64)


class _Scratch(threading.local):
    held: tuple[int, Any] = 0, None  # a vocabulary's size, and the memory for it


_scratch = _Scratch()
_encoded: weakref.WeakKeyDictionary[Program, tuple[Code, tuple[int, ...]]]
_encoded = weakref.WeakKeyDictionary()


class CpuPlan:
    def __init__(self, xp: Ops, rows: Sequence[Row], logits: Array) -> None:
        self._xp, self._rows, self._kernel = xp, rows, entry.compiled()
        self._vocab, self._dtype = logits.shape[1], entry.DTYPES.index(dtype_name(logits))
        self._itemsize = logits.itemsize
        self._may_share = min(len(rows), threads.allowed()) > 1
        self.numbers = xp.zeros(len(rows), "float32")
        first, _, _ = xp.layout(self.numbers[None])
        jobs = [(*_job(row.program), *row.key, first + 4 * n, 0, 0) for n, row in enumerate(rows)]
        self._jobs = np.array(jobs, entry.JOB)
        self._tokens: Tokens | None = None
        self._constrained = constrained(rows)
        self._token_readers = np.count_nonzero(self._jobs["reach"])
        self._row_readers = int(self._jobs["reads_row"].sum())

    def process(self, logits: Array, history: History, masks: Masks | None) -> Array:
        if masks:
            self._point_at(masks)
        self._run(entry.PROCESS, logits, history, _NOTHING)
        return logits

    def draw(self, logits: Array, history: History) -> Array:
        return self._draw(entry.DRAW, logits, history)

    def sample(self, logits: Array, history: History, masks: Masks | None) -> Array:
        if masks:
            self._point_at(masks)
        return self._draw(entry.PROCESS | entry.DRAW, logits, history)

    def _point_at(self, masks: Masks) -> None:
        (table, entries), rows = masks, [number for number, _ in self._constrained]
        self._jobs["mask_address"][rows] = table.ctypes.data + entries * table.strides[0]
        self._jobs["mask_words"] = table.shape[1]

    def _draw(self, task: int, logits: Array, history: History) -> Array:
        drawn = np.empty(len(self._rows), np.int64)
        self._run(task, logits, history, drawn)
        return self._xp.upload(drawn)

    def _run(
        self, task: int, logits: Array, history: History, drawn: Any, taken: Any = None
    ) -> None:
        """`taken` is the count that threads keep while they share the rows."""
        address, row_stride, stride = self._xp.layout(logits)
        if stride != self._itemsize and self._vocab > 1:
            return self._run_on_copy(task, logits, history, drawn)
        tokens = self._tokens
        if tokens is None or (tokens.history is not history and taken is None):
            tokens = self._tokens = locate(history)
        if taken is None and self._may_share:
            return self._share(task, logits, history, drawn)
        vocab, scratch = _scratch.held
        if vocab != self._vocab:
            vocab, scratch = _scratch.held = self._vocab, new_scratch(self._vocab)
        spare = _NOTHING if tokens.is_plain else np.empty(max(*history.max_length, 1), np.int64)
        return self._kernel(
            task, address, row_stride, vocab, self._dtype, self._jobs, tokens.source,
            drawn, _NOTHING if taken is None else taken, scratch, spare,
        )  # fmt: skip

    def _run_on_copy(self, task: int, logits: Array, history: History, drawn: Any) -> None:
        dense = self._xp.copy(logits)
        self._run(task, dense, history, drawn)
        if task & entry.PROCESS:
            logits[...] = dense

    def _share(self, task: int, logits: Array, history: History, drawn: Any) -> None:
        work = (len(self._rows) if task & entry.DRAW else self._row_readers) * self._vocab
        work += self._token_readers * sum(history.max_length) // len(self._rows)
        count = min(threads.allowed(), len(self._rows), work // _WORK_PER_THREAD)
        taken = np.zeros(1, np.int64)
        threads.share(lambda: self._run(task, logits, history, drawn, taken), count)


def _job(program: Program) -> tuple[int, ...]:
    if program not in _encoded:
        code = encode(program.steps)
        places = [number for array in code for number in (array.ctypes.data, len(array))]
        reads_row = not all(isinstance(step, Edit) for step in program.steps)
        end_token = program.mask.end_token if program.mask else 0
        facts = reads_row, program.reach, program.greedy, end_token
        _encoded.setdefault(program, (code, (*places, *facts)))
    return _encoded[program][1]
