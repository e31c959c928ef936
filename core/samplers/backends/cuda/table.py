"""The table of slots on the device, and the programs to which its entries point."""

from __future__ import annotations

import collections
import ctypes
import struct
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from samplers import limits, walking
from samplers import primitives as p
from samplers.arrays import Array, Ops
from samplers.backends.cuda.launch import MOST_CHANGES, Job, Launch
from samplers.backends.cuda.source import SHARED_TOKENS
from samplers.backends.encoding import encode
from samplers.backends.interface import Entry
from samplers.backends.program import Program, reach_of
from samplers.backends.shared_tables import on_device
from samplers.filter_tables import PackedLists

_JOB_WORDS = ctypes.sizeof(Job) // 8
_JOB_END = struct.Struct("4i")  # the key, the ring and the slot. ctypes takes ten times as long
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Needs(NamedTuple):
    """What a program asks for besides its row."""

    marks: bool = False
    floats: bool = False  # it stores values before its end, which takes scratch in half precision
    long_history: bool = False
    ring: bool = False


class _Loaded(NamedTuple):
    arrays: list[Array]  # held because the job points into them
    job_start: bytes  # a `Job`, up to its key
    needs: Needs


class Table:
    """The table of slots on the device.

    A few changed slots travel with the next launch, so a new request costs no upload.
    """

    def __init__(self, xp: Ops, launch: Launch) -> None:
        self._xp, self._launch = xp, launch
        self._jobs = xp.zeros((0, _JOB_WORDS), "int64")
        self._programs: weakref.WeakKeyDictionary[Program, _Loaded] = weakref.WeakKeyDictionary()
        self._loaded: dict[int, _Loaded] = {}  # by slot
        self._slots_by_needs: dict[Any, set[int]] = collections.defaultdict(set)
        self._changes: dict[int, bytes] = {}  # a `Job` for each slot
        self._room = memoryview(launch.changes).cast("B")
        self.needs, self._is_counted = Needs(), True  # of all the slots together

    def assign(self, entries: Mapping[int, Entry]) -> None:
        """Write these slots, or have the next launch do so."""
        self._make_room(max(entries) + 1)
        for slot, (program, key, ring) in entries.items():
            loaded = self._programs.get(program) or self._load(program)
            self._changes[slot] = loaded.job_start + _JOB_END.pack(*key, ring, slot)
            if (last := self._loaded.get(slot)) is None or last.needs != loaded.needs:
                self._slots_by_needs[last and last.needs].discard(slot)
                self._slots_by_needs[loaded.needs].add(slot)
                self._is_counted = False
            self._loaded[slot] = loaded
        if not self._is_counted:
            held = (needs for needs, slots in self._slots_by_needs.items() if slots)
            self.needs, self._is_counted = Needs(*map(any, zip(*held, strict=True))), True
        if len(self._changes) > MOST_CHANGES:
            self._upload_changes()
        jobs = b"".join(self._changes.values())
        self._room[: len(jobs)], self._launch.change_count = jobs, len(self._changes)

    def forget_changes(self) -> None:
        """Note that a launch has taken the changes along."""
        self._changes.clear()
        self._launch.change_count = 0

    def _make_room(self, size: int) -> None:
        if size > self._launch.table_size:
            longer = self._xp.zeros((2 * size, _JOB_WORDS), "int64")
            self._jobs = self._xp.put(longer, slice(len(self._jobs)), self._jobs)
            self._launch.table, self._launch.table_size = longer.data_ptr(), len(longer)

    def _upload_changes(self) -> None:
        jobs = np.frombuffer(b"".join(self._changes.values()), np.int64)
        sent = self._xp.upload(np.column_stack([list(self._changes), jobs.reshape(-1, _JOB_WORDS)]))
        self._xp.put(self._jobs, sent[:, 0], sent[:, 1:])
        self.forget_changes()

    def _load(self, program: Program) -> _Loaded:
        tables = []

        def address_of(lists: PackedLists) -> int:
            tables.append(on_device(self._xp, lists, _upload_lists))
            return tables[-1].data_ptr()

        steps, ids, floats = encode(program.steps, program.earlier_ceilings, address_of)
        floats = floats.clip(-_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32)
        parts = steps.tobytes(), floats.tobytes(), ids.clip(-1, limits.INTEGER).astype(np.int32)
        bytecode = self._xp.upload(np.frombuffer(b"".join(parts), np.uint8))  # type: ignore[arg-type]
        floats_at = bytecode.data_ptr() + steps.nbytes
        places = bytecode.data_ptr(), floats_at, floats_at + floats.nbytes
        reading_prompt = (step for step in program.steps if not getattr(step, "output_only", False))
        reaches = program.reach, max(map(reach_of, reading_prompt), default=0)
        job = Job(*places, len(steps), *reaches, program.greedy)
        loaded = _Loaded([bytecode, *tables], bytes(job)[: Job.key.offset], _needs_of(program))
        return self._programs.setdefault(program, loaded)


def _upload_lists(xp: Ops, lists: PackedLists) -> Array:
    return xp.upload(lists.packed)


def _needs_of(program: Program) -> Needs:
    steps = list(walking.flattened(program.steps))
    return Needs(
        marks=program.reach > 0 or any(isinstance(step, p.HistoryEdit) for step in steps),
        floats=any(isinstance(step, p.Edit | p.Bend) or _protects(step) for step in steps),
        long_history=program.reach > SHARED_TOKENS,
        ring=program.draw is not None,
    )


def _protects(step: p.Primitive) -> bool:
    return isinstance(step, p.Ceiling) and len(step.protected) > 0
