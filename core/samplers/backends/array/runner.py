"""Groups a step's rows by their kinds of step, and runs each group in slices of bounded size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplers import limits, walking
from samplers import primitives as p
from samplers.arrays import Array, Ops, dtype_name
from samplers.arrays.values import narrowed
from samplers.backends.array.control import LOOP_CELLS
from samplers.backends.array.groups import Group, Logprobs
from samplers.backends.array.masks import apply_masks
from samplers.backends.interface import DRAW, LOGPROB, PROCESS, RUN, WRITE, Entry, Masks, with_room
from samplers.backends.program import EMPTY, Program
from samplers.backends.rows import Rows
from samplers.backends.workspace import GATHER_BYTES, KERNEL_BYTES, Workspace
from samplers.history import ARRAYS, PER_ROW, FullHistory

# Bounds on the temporaries that a step holds at once, with room for the workspace of a sort.
_ROW_COPIES = 20
_BYTES_PER_TOKEN = 128  # of the history that it reads
_BYTES_PER_CELL = 64  # of the tables in which it compares phrases and breakers with the history
_SHORT = 4096  # tokens. Longer histories are grouped by their length, in steps of a factor of 4


class _Plan(NamedTuple):
    """The groups for one order of rows. It is kept while the order and the table stay the same."""

    signature: tuple[bytes, bytes]
    groups: list[Group]
    all_rows: list[Group]  # with empty programs, to draw. It is filled when first needed


class ArrayRunner:
    """Runs programs with plain array operations.

    `budget` bounds the bytes of its temporaries, unless a single row needs more.
    """

    def __init__(
        self, xp: Ops, logits: Array, workspace: Workspace, budget: int = KERNEL_BYTES
    ) -> None:
        self._xp, self._workspace, self._budget = xp, workspace, budget
        self._dtype = dtype_name(logits)
        self._row_bytes = logits.shape[1] * max(logits.itemsize, 4)
        self._entries: dict[int, Entry] = {}
        self._reach, self._has_steps = np.zeros(0, np.int64), np.zeros(0, bool)
        self._plan: _Plan | None = None

    def assign(self, entries: Mapping[int, Entry]) -> None:
        self._plan, size = None, max(entries) + 1
        self._reach, self._has_steps = (
            with_room(self._reach, size),
            with_room(self._has_steps, size),
        )
        for slot, entry in entries.items():
            self._entries[slot] = entry
            self._reach[slot], self._has_steps[slot] = (
                entry.program.reach,
                bool(entry.program.steps),
            )

    def reserve(self) -> None:
        pass  # all its memory is temporaries, which the workspace reserves

    def run(self, task: int, logits: Array, rows: Rows, masks: Iterable[Masks]) -> Array:
        self._workspace.release()
        xp = self._xp
        with xp.quiet():
            for part in masks:
                logits = self._masked(logits, part)
            if rows.slots is None and not task & DRAW:
                return self._process_gathered(logits, rows)
            slots = rows.with_host_slots().slots
            history = self._history_for(task, rows, slots)
            plan = self._plan_for(slots, history)
            # Half precision is rounded before the draw, so only float32 can skip the write.
            is_whole = sum(len(group.rows) for group in plan.groups) == len(slots)
            skips_write = task & RUN and not task & WRITE and is_whole and self._dtype == "float32"
            logprobs = Logprobs(xp, len(slots), self._dtype) if task & LOGPROB else None
            if task & RUN and not skips_write:
                logits = self._process(plan.groups, logits, history, logprobs)
            if task & DRAW:
                groups = plan.groups if skips_write else self._all_rows(plan, slots)
                logits = self._sample(groups, logits, history, logprobs)
            result = self._finish(logits, history)
            return (result, logprobs.sums) if logprobs else result

    def forced(self, logits: Array, rows: Rows) -> Array:
        """Return new logits with only the tokens that `Force` steps leave, or none in a row."""
        xp, history = self._xp, self._history_for(RUN, rows, rows.slots)
        result = xp.zeros(logits.shape, self._dtype) - math.inf
        for group in self._plan_for(rows.slots, history).groups:
            result = xp.put(result, group.places, group.forced(*_rows_of(group, logits, history)))
        return result

    def _masked(self, logits: Array, masks: Masks) -> Array:
        xp, at_once = self._xp, self._rows_at_once(0)
        table, entries, rows, end_tokens = map(xp.upload, masks[:4])
        for start in range(0, len(rows), at_once):
            part = slice(start, start + at_once)
            x = apply_masks(xp, logits[rows[part]], table[entries[part]], end_tokens[part, None])
            logits = xp.put(logits, rows[part], x)
        return logits

    def _process(
        self, groups: list[Group], logits: Array, history: FullHistory, logprobs: Logprobs | None
    ) -> Array:
        xp = self._xp
        for group in groups:
            given, own = _rows_of(group, logits, history)
            x, has_live, context = group.run(given, own, self._workspace.draw_state)
            if logprobs:
                logprobs.add(group.places, context.drawn, has_live, context)
            del context  # it holds copies of the rows
            x = xp.where(has_live, narrowed(xp, x, self._dtype), given)
            is_whole = xp.is_lazy and len(x) == len(logits)  # a lazy library writes nothing back
            logits = x if is_whole else xp.put(logits, group.places, x)
            del given, x  # or they would live beside the next group's
        return logits

    def _sample(
        self, groups: list[Group], logits: Array, history: FullHistory, logprobs: Logprobs | None
    ) -> Array:
        xp, state = self._xp, self._workspace.draw_state
        if len(groups) == 1:
            return groups[0].sample(logits, history, state, logprobs)
        tokens = xp.zeros(len(logits), "int64")
        for group in groups:
            drawn = group.sample(*_rows_of(group, logits, history), state, logprobs)
            tokens = xp.put(tokens, group.places, drawn)
        return tokens

    def _process_gathered(self, logits: Array, rows: Rows) -> Array:
        """Process rows whose slots only the device knows, as copies whose slots the host knows."""
        xp, most = self._xp, max(GATHER_BYTES // (2 * self._row_bytes), 1)
        for places, selected, is_done in rows.select(xp, self._has_steps, most):
            x = self.run(PROCESS, logits[places], selected, ())
            x = x if is_done is None else xp.where(is_done, logits[places], x)
            logits = xp.put(logits, places, x)
        return logits

    def _history_for(self, task: int, rows: Rows, slots: NDArray[np.int64]) -> FullHistory:
        """Return the history where it is needed, with a bound on the tokens that each row reads."""
        history, reach = rows.history(self._xp), self._reach[slots]
        if task & RUN and reach.any():
            keeps_columns = self._xp.is_lazy and history.is_numpy()
            history = history.on(self._xp, ("tokens", "drafts") if keeps_columns else ARRAYS)
        else:  # only positions are wanted, which cost least on the host if it has them
            history = history.on(self._xp, () if history.is_numpy() else PER_ROW)
        history.max_length = np.minimum(history.max_length, reach)
        return history

    def _plan_for(self, slots: NDArray[np.int64], history: FullHistory) -> _Plan:
        classes = (np.frexp(np.maximum(history.max_length - 1, 0) // _SHORT)[1] + 1) // 2
        signature = slots.astype(np.int64).tobytes(), classes.tobytes()
        if self._plan is None or self._plan.signature != signature:
            self._plan = None  # frees its tables first
            entries = [self._entries[slot] for slot in slots.tolist()]
            members: dict[tuple[Any, ...], list[int]] = {}
            for row, (entry, size) in enumerate(zip(entries, classes.tolist(), strict=True)):
                if entry.program.steps:
                    shape = entry.program.earlier_ceilings, _shape_of(entry.program.steps)
                    members.setdefault((size, shape), []).append(row)
            groups = []
            for (size, *_), rows in members.items():
                cells = max(map(_cells_of, {entries[row].program for row in rows}))
                tokens = _SHORT * 4**size
                at_once = self._rows_at_once(tokens * _BYTES_PER_TOKEN + cells * _BYTES_PER_CELL)
                groups += self._sliced(rows, entries, at_once)
            self._plan = _Plan(signature, groups, [])
        return self._plan

    def _all_rows(self, plan: _Plan, slots: NDArray[np.int64]) -> list[Group]:
        if not plan.all_rows:
            held = map(self._entries.__getitem__, slots.tolist())
            entries = [Entry(_DRAW_ONLY[one.program.greedy], one.key, 0) for one in held]
            plan.all_rows.extend(self._sliced(range(len(slots)), entries, self._rows_at_once(0)))
        return plan.all_rows

    def _sliced(self, rows: Any, entries: list[Entry], at_once: int) -> list[Group]:
        parts = (rows[start : start + at_once] for start in range(0, len(rows), at_once))
        return [Group(self._xp, np.array(part), [entries[row] for row in part]) for part in parts]

    def _rows_at_once(self, further_bytes: int) -> int:
        return max(self._budget // (_ROW_COPIES * self._row_bytes + further_bytes), 1)

    def _finish(self, result: Array, history: FullHistory) -> Array:
        return self._xp.along_with(result, [getattr(history, name) for name in ARRAYS])


_DRAW_ONLY = EMPTY, Program((), greedy=True)


def _rows_of(group: Group, logits: Array, history: FullHistory) -> tuple[Array, FullHistory]:
    if len(group.rows) == len(logits):
        return logits, history
    return logits[group.places], history.select(group.rows, group.places)


def _shape_of(steps: Iterable[p.Primitive]) -> tuple[Any, ...]:
    """Return what the steps of one group's programs must have in common."""
    return tuple(map(_kind_of, steps))


def _kind_of(step: p.Primitive) -> Any:
    match step:
        case p.Call():
            return id(step)
        case p.Gate():
            return tuple(map(_shape_of, (step.tests, step.then, step.otherwise)))
        case p.Force():
            return p.Force, step.is_choice, id(step.splits), _shape_of(step.tests)
        case p.Ramp():
            return p.Ramp, _shape_of(step.tests)
        case p.Filter():
            return p.Filter, id(step.table), step.penalty == 0
        case p.Keyed():
            return p.Keyed, step.length
        case p.Age():
            return p.Age, len(step.opens) > 0
    return type(step)


def _cells_of(program: Program) -> int:
    """Return a bound on the cells of the tables that a row's listed tokens take in a step."""
    return program.list_entries + max([0, *map(_compared_cells, walking.flattened(program.steps))])


def _compared_cells(step: p.Primitive) -> int:
    match step:
        case p.Ban() | p.BiasPhrases():
            return 2 * limits.SEQUENCE * len(step.phrases)
        case p.PenalizeRepeats():
            return 2 * limits.SEQUENCE * len(step.breakers)
        case p.Loop():
            return min(step.max_period * (step.span + limits.FORCED), LOOP_CELLS)
        case p.Force():
            return len(step.tokens) ** 2
        case p.Filter():
            return len(step.table.packed)
    return 0
