"""Runs `Call` primitives, between the parts of a program that a backend runs.

Rows with a call are taken out as float32, so that they are rounded once and the others pay nothing.
"""

from __future__ import annotations

import dataclasses
import math
import traceback
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samplers import backends
from samplers.arrays import Array, Ops, dtype_name
from samplers.arrays.portable import Portable
from samplers.backends.array.context import Context, Members
from samplers.backends.array.values import admitted, narrowed, widened
from samplers.backends.draw_state import Memory
from samplers.backends.interface import Masks, Plan, Program, Row
from samplers.errors import SamplerError, quote, warn
from samplers.history import PER_ROW, History
from samplers.primitives import Call, Ceiling, Primitive, Recent

_NOTHING = Program((), greedy=False)
_IDLE_CEILING: Primitive = Ceiling(probability=0, threshold=1)


def plan_for(
    backend: str | None, xp: Ops, rows: Sequence[Row], logits: Array, memory: Memory
) -> Plan:
    """As a backend's `plan`, for any programs. `backend` is a name, or None for the fastest."""
    if any(row.program.has_calls for row in rows):
        return _CallingPlan(backend, xp, rows, logits, memory)
    return backends.choose(backend, xp, logits).plan(xp, rows, logits, memory)


class _Parts(NamedTuple):
    masking: Program
    programs: list[Program]  # one before each call, and one after the last
    calls: list[Call]


_parts: weakref.WeakKeyDictionary[Program, _Parts] = weakref.WeakKeyDictionary()


def _split(program: Program) -> _Parts:
    if program not in _parts:
        calls: list[Call] = []
        parts: list[list[Primitive]] = [[]]
        for place, step in enumerate(program.steps):
            if not isinstance(step, Call):
                parts[-1].append(step)
                continue
            calls.append(step)
            # A ceiling's random stream goes by how many came before it in its program.
            earlier = sum(isinstance(one, Ceiling) for one in program.steps[:place])
            has_later = any(isinstance(one, Ceiling) for one in program.steps[place:])
            parts.append([_IDLE_CEILING] * earlier * has_later)
        programs = [Program(tuple(steps), program.greedy) for steps in parts]
        _parts[program] = _Parts(Program((), program.greedy, program.mask), programs, calls)
    return _parts[program]


class _CallingPlan:
    def __init__(
        self, backend: str | None, xp: Ops, rows: Sequence[Row], logits: Array, memory: Memory
    ) -> None:
        self._xp = xp
        self._numbers = [number for number, row in enumerate(rows) if row.program.has_calls]
        self._places = xp.upload(np.array(self._numbers))
        ours = [rows[number] for number in self._numbers]
        rest = [
            Row(_split(row.program).masking, row.key, 0) if row.program.has_calls else row
            for row in rows
        ]
        self._whole = plan_for(backend, xp, rest, logits, memory)
        like, splits = widened(xp, logits[self._places]), [_split(row.program) for row in ours]
        self._rounds: list[tuple[Plan, list[_Group]]] = []
        for turn in range(max(len(split.programs) for split in splits)):
            programs = [(split.programs[turn:] or [_NOTHING])[0] for split in splits]
            parts = [row._replace(program=one) for row, one in zip(ours, programs, strict=True)]
            members: dict[int, tuple[Call, list[int]]] = {}
            for number, split in enumerate(splits):
                for call in split.calls[turn : turn + 1]:
                    members.setdefault(id(call), (call, []))[1].append(number)
            groups = [_Group(xp, call, numbers) for call, numbers in members.values()]
            self._rounds.append((plan_for(backend, xp, parts, like, memory), groups))

    def process(self, logits: Array, history: History, masks: Masks | None) -> Array:
        xp, logits = self._xp, self._whole.process(logits, history, masks)
        history = self._own_rows(history)
        with xp.quiet():
            given = logits[self._places]
            x = widened(xp, given)
            for plan, groups in self._rounds:
                x = plan.process(xp.writable(x), history, None)
                for group in groups:
                    x = group.run(x, history)
            result = xp.where(xp.max(x) > -math.inf, narrowed(xp, x, dtype_name(logits)), given)
            return xp.put(logits, self._places, result)

    def draw(self, logits: Array, history: History) -> Array:
        return self._whole.draw(logits, history)

    def sample(self, logits: Array, history: History, masks: Masks | None) -> Array:
        return self.draw(self.process(logits, history, masks), history)

    def _own_rows(self, history: History) -> History:
        def own(column: Array) -> Array:
            if isinstance(column, np.ndarray):
                return column[self._numbers]
            return self._xp.upload(column)[self._places]

        return dataclasses.replace(
            history,
            max_length=[history.max_length[number] for number in self._numbers],
            **{name: own(getattr(history, name)) for name in PER_ROW},
        )


class _Group:
    """The rows that make one call together."""

    def __init__(self, xp: Ops, call: Call, numbers: list[int]) -> None:
        self._xp, self._call, self._has_failed = xp, call, False
        self._members = Members(numbers, xp.upload(np.array(numbers)), None, None, None)

    def run(self, logits: Array, history: History) -> Array:
        xp, rows = self._xp, self._members.rows
        x = admitted(xp, logits[rows])
        return xp.put(logits, rows, self._tried(x, self._recent(history)))

    def _tried(self, x: Array, recent: Recent) -> Array:
        """If the rows fail together, each is tried alone, so that none depends on the others."""
        try:
            return self._called(x, recent)
        except Exception as error:  # in a server, one that escaped would fail every request
            if len(x) == 1:
                self._warn_once(error)
                return x
        for row in range(len(x)):
            own = slice(row, row + 1)
            alone = Recent(tokens=recent.tokens[own], position=recent.position[own])
            x = self._xp.put(x, self._xp.arange(1) + row, self._tried(self._xp.copy(x[own]), alone))
        return x

    def _called(self, x: Array, recent: Recent) -> Array:
        xp, dtype = self._xp, dtype_name(x)
        given = xp.where(xp.max(x) > -math.inf, x, 0.0)
        result = self._call.function(Portable(xp, dtype), given, recent)
        if type(result) is not type(x) or result.shape != x.shape or dtype_name(result) == "bool":
            raise SamplerError(f"it must return logits like those given; got {quote(result)}.")
        result = admitted(xp, xp.where(x > -math.inf, xp.astype(result, dtype), -math.inf))
        return xp.where(xp.max(result) > -math.inf, result, x)

    def _warn_once(self, error: Exception) -> None:
        if not self._has_failed:
            stack = traceback.extract_tb(error.__traceback__)
            frames = [frame for frame in stack if frame.filename != __file__]
            place = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
            warn(f"{quote(self._call.function)} failed{place}, and is left out: {error!r:.300}")
        self._has_failed = True

    def _recent(self, history: History) -> Recent:
        xp, window = self._xp, self._call.window
        names = ("tokens", "drafts", *PER_ROW) if window else PER_ROW
        history = dataclasses.replace(history, **{n: xp.upload(getattr(history, n)) for n in names})
        context = Context(xp, history, self._members)
        tokens = xp.zeros((len(self._members.numbers), 0), "int64")
        if window:
            tokens, known = context.recent(xp.zeros(1, "int64") + window, window)
            tokens = xp.where(known, tokens, -1)
        return Recent(tokens=tokens, position=context.position)
