"""Lets a backend run programs with steps that it lacks, by handing those to `array`.

Such a program is split into segments, which go to the backend and to `array` in turn. Its rows are
taken out as float32, a few at a time, so that they are rounded once and the other rows pay nothing.
Its `Force` steps are a segment of their own, for `array`, since they skip all the others.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from samplers.arrays import Array, Ops, dtype_name
from samplers.arrays.values import narrowed, widened
from samplers.backends.interface import (
    DRAW,
    LOGPROB,
    PROCESS,
    RUN,
    VACANT,
    Backend,
    Entry,
    Masks,
    Runner,
    with_room,
)
from samplers.backends.program import Program
from samplers.backends.rows import Rows
from samplers.backends.workspace import FALLBACK_BYTES, GATHER_BYTES, KERNEL_BYTES, Workspace
from samplers.primitives import Force, Primitive
from samplers.walking import count_ceilings, flattened

_COPIES = 5  # of a row, held at once while it is out


class SegmentedRunner:
    """A `Runner` for any program."""

    def __init__(self, backend: Backend, xp: Ops, logits: Array, workspace: Workspace) -> None:
        self.backend, self._xp, self._workspace = backend, xp, workspace
        self.whole = backend.start(xp, logits, workspace)
        self.segments: dict[int, list[Entry]] = {}  # of the slots whose programs are split
        self._is_split = np.zeros(0, bool)
        self._split: weakref.WeakKeyDictionary[Program, list[Program]] = weakref.WeakKeyDictionary()
        self._turns: list[tuple[Runner, dict[int, Entry]]] = []  # each with its changed slots
        gathered = KERNEL_BYTES if xp.on_host else GATHER_BYTES
        self._at_once = max(gathered // (_COPIES * 4 * logits.shape[1]), 1)

    def assign(self, entries: Mapping[int, Entry]) -> None:
        self._is_split, whole = with_room(self._is_split, max(entries) + 1), {}
        for slot, entry in entries.items():
            masking, *segments = self._segments_of(entry.program) or [entry.program]
            whole[slot] = Entry(masking, entry.key, 0) if segments else entry
            if segments or slot in self.segments:
                self._assign_segments(slot, [entry._replace(program=one) for one in segments])
        self.whole.assign(whole)

    def reserve(self) -> None:
        self.whole.reserve()

    def run(self, task: int, logits: Array, rows: Rows, masks: Iterable[Masks]) -> Array:
        if not (self.segments and task & RUN and self._is_split[rows.requests].any()):
            return self.whole.run(task, logits, rows, masks)
        xp = self._xp
        early: Any = None  # the log-probabilities of the tokens that steps have drawn
        if task & LOGPROB:
            _, early = self.whole.run(PROCESS | DRAW | LOGPROB, logits, rows, masks)
        else:
            logits = self.whole.run(PROCESS, logits, rows, masks)
        self._workspace.release()
        with xp.quiet():
            for places, selected, is_done in rows.select(xp, self._is_split, self._at_once):
                x, found = self._run_segments(widened(xp, logits[places]), selected, task)
                is_kept = xp.max(x) > -math.inf  # a dead row stays as it came
                is_kept = is_kept if is_done is None else is_kept & ~is_done
                x = narrowed(xp, x, dtype_name(logits))
                logits = xp.put(logits, places, xp.where(is_kept, x, logits[places]))
                if found is not None:
                    early = xp.put(early, places, xp.where(is_kept[:, 0], found, early[places]))
                del x
        if early is None:
            return self.whole.run(DRAW, logits, rows, ()) if task & DRAW else logits
        tokens, logprobs = self.whole.run(DRAW | LOGPROB, logits, rows, ())
        # If a step has drawn already, one token is left, and this last draw gives it 0.
        return tokens, xp.where(logprobs == 0, early, logprobs)

    def _assign_segments(self, slot: int, segments: list[Entry]) -> None:
        for (_, changed), entry in zip(self._turns, _padded(segments), strict=False):
            changed[slot] = entry
        self._is_split[slot] = bool(segments)
        if segments:
            self.segments[slot] = segments
        else:
            self.segments.pop(slot, None)

    def _run_segments(self, x: Array, rows: Rows, task: int) -> tuple[Array, Array]:
        """Return the rows, and if wanted the log-probability of what any of their steps drew."""
        own = [self.segments[slot] for slot in set(rows.slots.tolist())]
        xp, forced = self._xp, None
        logprobs: Any = xp.zeros(len(x), "float32") if task & LOGPROB else None
        for turn, entries in enumerate(itertools.zip_longest(*own, fillvalue=VACANT)):
            runner: Any = self._runner_for(turn, x)
            if not any(entry.program.steps for entry in entries):
                continue
            if turn == 0:  # a forced row is dead for the other steps, which then leave it alone
                forced = runner.forced(x, rows)
                x = xp.where(xp.max(forced) > -math.inf, -math.inf, x)
            elif task & LOGPROB and any(entry.program.ends_in_a_draw for entry in entries):
                _, found = runner.run(PROCESS | DRAW | LOGPROB, x := xp.writable(x), rows, ())
                has_drawn = xp.upload(self._draws_in(turn, rows)) & (found > -math.inf)
                logprobs = xp.where(has_drawn, found, logprobs)
            else:
                x = runner.run(PROCESS, xp.writable(x), rows, ())
        return x if forced is None else xp.where(xp.max(forced) > -math.inf, forced, x), logprobs

    def _draws_in(self, turn: int, rows: Rows) -> Array:
        """Return for each row whether its segment with this number ends in a draw."""
        segments = (self.segments[slot][turn:] or [VACANT] for slot in rows.slots.tolist())
        return np.array([own[0].program.ends_in_a_draw for own in segments])

    def _runner_for(self, turn: int, like: Array) -> Runner:
        """Return the runner that has each slot's segment with this number."""
        if turn == len(self._turns):
            from samplers.backends.array.runner import ArrayRunner

            budget = KERNEL_BYTES if self._xp.on_host else FALLBACK_BYTES
            runner = (
                ArrayRunner(self._xp, like, self._workspace, budget)
                if turn % 2 == 0
                else self.backend.start(self._xp, like, self._workspace)
            )
            entries = {slot: (own[turn:] or [VACANT])[0] for slot, own in self.segments.items()}
            self._turns.append((runner, entries))
        runner, changed = self._turns[turn]
        if changed:
            runner.assign(
                {s: e if e.program.draw else e._replace(ring=0) for s, e in changed.items()}
            )
            changed.clear()
        return runner

    def _segments_of(self, program: Program) -> list[Program]:
        """Return a program's mask and then its segments, or nothing if it need not be split."""
        if (found := self._split.get(program)) is None:
            found = self._split[program] = _split(program, self.backend.lacks)
        return found


def _padded(segments: list[Entry]) -> Iterable[Entry]:
    return itertools.chain(segments, itertools.repeat(VACANT))


def _split(program: Program, lacks: Callable[[Primitive], bool]) -> list[Program]:
    def is_lacking(step: Primitive) -> bool:
        return any(map(lacks, flattened([step])))

    if not any(map(is_lacking, program.steps)):
        return []
    forces = tuple(step for step in program.steps if isinstance(step, Force))
    others, ceilings = program.steps[len(forces) :], program.earlier_ceilings
    found = [Program((), program.greedy, program.mask), Program(forces, program.greedy)]
    if others and is_lacking(others[0]):
        found.append(Program((), program.greedy))  # the backend has the next turn
    for _, run in itertools.groupby(others, is_lacking):
        steps = tuple(run)
        found.append(Program(steps, program.greedy, earlier_ceilings=ceilings))
        ceilings += count_ceilings(steps)
    return found
