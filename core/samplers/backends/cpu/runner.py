"""The Python side of a step: keeps the table of slots, and shares the rows among threads."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from samplers.arrays import NUMPY, Array, Ops, dtype_name
from samplers.backends.cpu import entry, threads
from samplers.backends.cpu.scratch import new_scratch
from samplers.backends.cpu.tokens import BY_ROW, BY_SLOT, Source, packed_source, source_of
from samplers.backends.draw_state import start_of
from samplers.backends.encoding import Code, encode
from samplers.backends.interface import DRAW, LOGPROB, RUN, Entry, Masks, with_room
from samplers.backends.program import Program
from samplers.backends.rows import PackedRows, Rows, StoredRows
from samplers.backends.workspace import Workspace
from samplers.primitives import Cut, Draw, Keyed, Map
from samplers.walking import flattened

_WORK_PER_THREAD = 400_000  # logits and tokens; fewer are done before another thread has woken
_address_of = NUMPY.address


class _PerThread(threading.local):
    scratch: tuple[int, int, Any] = 0, 0, None  # a vocabulary's size, an address, and its memory
    spare = np.zeros(0, np.int64)  # for the tokens of a row that cannot be read in place


_held = _PerThread()
_encoded: weakref.WeakKeyDictionary[Program, tuple[Code, tuple[int, ...]]]
_encoded = weakref.WeakKeyDictionary()


class CpuRunner:
    def __init__(self, xp: Ops, logits: Array, workspace: Workspace) -> None:
        self._xp, self._draw_state, self._kernel = xp, workspace.draw_state, entry.compiled()
        self._vocab, self._dtype = logits.shape[1], entry.DTYPES.index(dtype_name(logits))
        self._itemsize, self._threads = logits.itemsize, threads.allowed()
        self._jobs, self._table = np.zeros(0, entry.JOB), 0
        self._entries: dict[int, Entry] = {}  # held because the jobs point into their programs
        self._rings, self._drawing = np.zeros(0, np.int64), set[int]()
        self._source = Source(0, (), None, False)

    def assign(self, entries: Mapping[int, Entry]) -> None:
        size = max(entries) + 1
        self._jobs, self._rings = with_room(self._jobs, size), with_room(self._rings, size)
        self._table = _address_of(self._jobs)
        for slot, one in entries.items():
            self._jobs[slot], self._rings[slot] = _job_of(one.program) + one.key, one.ring
            self._entries[slot] = one
            (self._drawing.add if one.ring else self._drawing.discard)(slot)

    def reserve(self) -> None:
        pass  # its scratch is a few rows for each thread, on the host

    def run(self, task: int, logits: Array, rows: Rows, masks: Iterable[Masks]) -> Array:
        address, row_stride, stride = self._xp.layout(logits)
        if stride != self._itemsize and self._vocab > 1:
            return self._run_on_copy(task, logits, rows, masks)
        slots, source = rows.slots, self._source
        if type(rows) is not StoredRows or rows.by_slot is not source.history:
            source, slots = self._source_of(rows), np.ascontiguousarray(rows.slots, np.int64)
        spare = 0 if source.is_plain else rows.longest() + 1
        extras = _Extras(self, rows, masks) if (masks or self._drawing) and task & RUN else None
        drawn = np.empty(len(slots), np.int64) if task & DRAW else None
        logprobs = np.empty(len(slots), np.float32) if task & LOGPROB else None
        step = (
            task, address, row_stride, self._vocab, self._dtype, self._table, slots, source.address,
            0 if extras is None else _address_of(extras.records),
            0 if drawn is None else _address_of(drawn),
            0 if logprobs is None else _address_of(logprobs),
        )  # fmt: skip
        if self._threads > 1 < len(slots) and (count := self._threads_for(task, rows, slots)) > 1:
            taken = np.zeros(1, np.int64)
            threads.share(functools.partial(self._call, step, _address_of(taken), spare), count)
        else:
            self._call(step, 0, spare)
        if extras is not None:
            extras.keep_numbers()
        if logprobs is not None:
            return self._xp.upload(drawn), self._xp.upload(logprobs)
        return logits if drawn is None else self._xp.upload(drawn)

    def _call(self, step: tuple[Any, ...], taken: int, spare: int) -> None:
        """Run the kernel with this thread's scratch."""
        vocab, scratch, _ = _held.scratch
        if vocab != self._vocab:
            memory = new_scratch(self._vocab)
            _, scratch, _ = _held.scratch = self._vocab, _address_of(memory), memory
        if spare and len(_held.spare) < spare:
            _held.spare = np.empty(2 * spare, np.int64)
        self._kernel(*step, taken, scratch, spare and _address_of(_held.spare), spare)

    def _source_of(self, rows: Rows) -> Source:
        if type(rows) is PackedRows:
            rows.with_host_slots()
            return packed_source(rows)
        history = rows.by_slot if type(rows) is StoredRows else rows.history(self._xp)
        if history is not self._source.history:
            form = (BY_SLOT, rows.notes) if type(rows) is StoredRows else (BY_ROW, None)
            self._source = source_of(history, *form)
        return self._source

    def _run_on_copy(self, task: int, logits: Array, rows: Rows, masks: Iterable[Masks]) -> Array:
        dense = self._xp.copy(logits)
        result = self.run(task, dense, rows, masks)
        if task & RUN:
            logits[...] = dense
        return result if task & DRAW else logits

    def _threads_for(self, task: int, rows: Rows, slots: Any) -> int:
        longest = rows.longest(good_enough=0)
        if len(slots) * (self._vocab + longest) < 2 * _WORK_PER_THREAD:
            return 1
        jobs = self._jobs
        work = self._vocab * (len(slots) if task & DRAW else int(jobs["reads_row"][slots].sum()))
        work += int(np.minimum(jobs["reach"][slots], longest).sum())
        return min(self._threads, len(slots), work // _WORK_PER_THREAD)


class _Extras:
    """The masks of a step's rows, and the numbers of those that draw."""

    def __init__(self, runner: CpuRunner, rows: Rows, masks: Iterable[Masks]) -> None:
        self.records, self._state = np.zeros(len(rows.slots), entry.EXTRA), runner._draw_state
        for table, entries, masked, *_ in masks:
            self.records["mask"][masked] = _address_of(table) + entries * table.strides[0]
            self.records["mask_words"] = table.shape[1]
        self._rows = np.flatnonzero(runner._rings[rows.slots] if runner._drawing else ())
        if len(self._rows):
            slots = rows.slots[self._rows]
            self._rings = runner._rings[slots]
            self._history = rows.history(runner._xp).select(self._rows)
            steps: list[Any] = [runner._entries[slot].program.draw for slot in slots.tolist()]
            starts = np.array([[start_of(step)] for step in steps], np.float32)
            numbers = self._state.recall(NUMPY, self._rings, self._history, starts)
            self.records["number"][self._rows] = numbers[:, 0]

    def keep_numbers(self) -> None:
        if len(self._rows):
            numbers = self.records["number"][self._rows, None]
            self._state.keep(NUMPY, self._rings, self._history, numbers)


def _job_of(program: Program) -> tuple[int, ...]:
    """Return the fields of a `JOB` that depend only on the program."""
    if (known := _encoded.get(program)) is None:
        code = encode(program.steps, program.earlier_ceilings)
        places = [number for array in code for number in (_address_of(array), len(array))]
        reads_row = any(
            isinstance(step, Cut | Map | Draw | Keyed) for step in flattened(program.steps)
        )
        end_token = program.mask.end_token if program.mask else 0
        facts = reads_row, program.reach, program.greedy, end_token
        known = _encoded.setdefault(program, (code, (*places, *facts)))
    return known[1]
