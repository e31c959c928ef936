"""The table of slots on the device, and what the host must know of each to choose the launches."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from samplers.arrays import Ops
from samplers.backends.interface import VACANT, Entry, with_room
from samplers.backends.program import Program
from samplers.backends.triton import bytecode, layout
from samplers.backends.triton.launcher import Pointer

# Each is the number of a stage, and the name of something that it does.
_Needs = frozenset[tuple[int, str]]


class Round(NamedTuple):
    """The launches that the rows need for the stage with one number."""

    edits: bool
    brackets: bool
    writes: bool


class Schedule(NamedTuple):
    rounds: list[Round]
    uses_marks: bool = False
    edits: bool = False


class _Loaded(NamedTuple):
    words: Pointer
    stage_count: int
    needs: _Needs


class Table:
    def __init__(self, xp: Ops, is_half: bool) -> None:
        self._xp, self._is_half = xp, is_half
        self.jobs, self.size = Pointer(xp.zeros((0, layout.JOB_SIZE.value), "int64")), 0
        self._needs = np.zeros(0, object)
        self._loaded: weakref.WeakKeyDictionary[Program, _Loaded] = weakref.WeakKeyDictionary()
        self._programs: dict[int, Program] = {}  # held because the jobs point at their bytecode

    def assign(self, entries: Mapping[int, Entry]) -> None:
        """Write these slots, with one copy to the device and one more for each new program."""
        xp, size = self._xp, max(self.size, max(entries) + 1)
        if size > self.size:  # a slot that was skipped must not point at nothing
            entries = {**dict.fromkeys(range(self.size, size), VACANT), **entries}
        if size > len(self._needs):
            self._needs = with_room(self._needs, size, frozenset())
        if size > len(old := self.jobs.tensor):
            longer = xp.zeros((len(self._needs), layout.JOB_SIZE.value), "int64")
            self.jobs = Pointer(xp.put(longer, slice(len(old)), old))
        records = []
        for slot, (program, key, ring) in entries.items():
            words, stage_count, self._needs[slot] = self._load(program)
            records.append((slot, words, stage_count, *key, program.greedy, ring))
        sent = xp.upload(np.array(records, np.int64))
        self.jobs.tensor.index_copy_(0, sent[:, 0], sent[:, 1:])
        self._programs.update((slot, entry.program) for slot, entry in entries.items())
        self.size = size

    def schedule(self, slots: Any) -> Schedule:
        """Return the launches that serve all these slots."""
        return _schedule(frozenset(self._needs[slots].tolist()))

    def _load(self, program: Program) -> _Loaded:
        if (found := self._loaded.get(program)) is None:
            words, stages = bytecode.build(program, self._is_half)
            needs = frozenset(
                (number, name)
                for number, stage in enumerate(stages)
                for name in (*Round._fields, "marks")
                if getattr(stage, name)
            )
            found = _Loaded(Pointer(self._xp.upload(words)), len(stages), _shared(needs))
            self._loaded[program] = found
        return found


@functools.lru_cache(256)
def _shared(needs: _Needs) -> _Needs:
    """Return one object for equal sets, which a step then compares by identity."""
    return needs


@functools.lru_cache(256)
def _schedule(each: frozenset[_Needs]) -> Schedule:
    needs, depth = (
        frozenset().union(*each),
        1 + max((n for one in each for n, _ in one), default=-1),
    )
    rounds = [
        Round(*((number, name) in needs for name in Round._fields)) for number in range(depth)
    ]
    names = {name for _, name in needs}
    return Schedule(rounds, "marks" in names, "edits" in names)
