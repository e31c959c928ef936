"""Groups rows by their sequence of primitive kinds, and runs each group as one batch."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from samplers import primitives
from samplers.arrays import Array, Ops, dtype_name
from samplers.backends.array import cuts, draws, edits, maps
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.context import Context, Members
from samplers.backends.array.masks import apply_masks
from samplers.backends.array.values import narrowed, widened
from samplers.backends.interface import Masks, Row, constrained
from samplers.history import PER_ROW, History

_Function = Callable[[Ops, Array, Arguments, Context], Array]

_FIELDS = ("tokens", "drafts", *PER_ROW)
_READERS = primitives.HistoryEdit, primitives.Ban
_FUNCTIONS: dict[type, _Function] = {
    primitives.PenalizeSeen: edits.penalize_seen,
    primitives.PenalizeRepeats: edits.penalize_repeats,
    primitives.BanRepeats: edits.ban_repeats,
    primitives.Bias: edits.bias,
    primitives.Ban: edits.ban,
    primitives.Floor: cuts.floor,
    primitives.KeepBest: cuts.keep_best,
    primitives.KeepMass: cuts.keep_mass,
    primitives.KeepTypical: cuts.keep_typical,
    primitives.KeepCurvature: cuts.keep_curvature,
    primitives.KeepEntropy: cuts.keep_entropy,
    primitives.Ceiling: cuts.ceiling,
    primitives.Scale: maps.scale,
    primitives.ScaleByEntropy: maps.scale_by_entropy,
    primitives.Bend: maps.bend,
    primitives.DrawUnderSurprise: draws.draw_under_surprise,
    primitives.DrawNearProbability: draws.draw_near_probability,
}


class _Group(NamedTuple):
    members: Members
    steps: list[tuple[_Function, Arguments]]
    has_number: bool


class ArrayPlan:
    def __init__(self, xp: Ops, rows: Sequence[Row]) -> None:
        self._xp = xp
        members: dict[tuple[type, ...], list[int]] = {}
        for number, row in enumerate(rows):
            members.setdefault(tuple(map(type, row.program.steps)), []).append(number)
        members.pop((), None)
        self._all = self._members(rows, range(len(rows)))
        self._constrained: Array = (
            xp.upload(np.array(found)) if (found := constrained(rows)) else None
        )
        self.numbers = xp.zeros(len(rows), "float32")
        self._groups = [self._group(rows, kinds, numbers) for kinds, numbers in members.items()]
        self._reads_tokens = any(issubclass(k, _READERS) for kinds in members for k in kinds)
        self._is_one_group = list(map(len, members.values())) == [len(rows)]

    def process(self, logits: Array, history: History, masks: Masks | None) -> Array:
        xp, history = self._xp, self._on_device(history)
        with xp.quiet():
            logits = self._masked(logits, masks)
            for group in self._groups:
                given = logits if self._is_one_group else logits[group.members.rows]
                x, has_live, _ = self._run(group, given, history)
                result = xp.where(has_live, narrowed(xp, x, dtype_name(logits)), given)
                logits = xp.put(logits, group.members.rows, result)
        return self._finish(logits, history)

    def draw(self, logits: Array, history: History) -> Array:
        with self._xp.quiet():
            history = self._on_device(history)
            context = Context(self._xp, history, self._all)
            return self._finish(
                _draw(self._xp, *_admit(self._xp, logits, context), context), history
            )

    def sample(self, logits: Array, history: History, masks: Masks | None) -> Array:
        if not self._is_one_group or dtype_name(logits) != "float32":
            return self.draw(self.process(logits, history, masks), history)
        # Nothing needs to be put together or rounded, so the draw can follow at once.
        history = self._on_device(history)
        with self._xp.quiet():
            processed = self._run(self._groups[0], self._masked(logits, masks), history)
            return self._finish(_draw(self._xp, *processed), history)

    def _masked(self, logits: Array, masks: Masks | None) -> Array:
        if not masks:
            return logits
        xp, rows, end_tokens = self._xp, self._constrained[:, 0], self._constrained[:, 1:]
        table, entries = map(xp.upload, masks)
        return xp.put(logits, rows, apply_masks(xp, logits[rows], table[entries], end_tokens))

    def _run(self, group: _Group, logits: Array, history: History) -> tuple[Array, Array, Context]:
        """The group's rows after its steps, in the form that `_admit` gives."""
        xp, (members, steps, has_number) = self._xp, group
        number = self.numbers[members.rows][:, None] if has_number else None
        context = Context(xp, history, members, number)
        x, has_live = _admit(xp, logits, context)
        for function, args in steps:
            x = function(xp, x, args, context)
        if has_number:
            number = xp.where(has_live, xp.astype(context.number, "float32"), number)
            self.numbers = xp.put(self.numbers, members.rows, number[:, 0])
        return x, has_live, context

    def _finish(self, result: Array, history: History) -> Array:
        return self._xp.along_with(result, [self.numbers, *(getattr(history, f) for f in _FIELDS)])

    def _group(self, rows: Sequence[Row], kinds: tuple[type, ...], numbers: list[int]) -> _Group:
        columns = zip(*(rows[number].program.steps for number in numbers), strict=True)
        steps, leaders = [], None
        for place, (kind, column) in enumerate(zip(kinds, columns, strict=True)):
            args = Arguments(self._xp, column, kinds[:place].count(kind), leaders)
            steps.append((_FUNCTIONS[kind], args))
            if kind is primitives.KeepBest:
                leaders = max(args.largest("count"), 1)
            elif issubclass(kind, primitives.Edit):  # only an edit can split a tie
                leaders = None
        return _Group(self._members(rows, numbers), steps, issubclass(kinds[-1], primitives.Draw))

    def _members(self, rows: Sequence[Row], numbers: Sequence[int]) -> Members:
        keys = np.array([rows[number].key for number in numbers], np.int32)
        greedy = np.array([rows[number].program.greedy for number in numbers], bool)[:, None]
        uploaded = map(self._xp.upload, (np.array(numbers, np.int64), keys, greedy))
        return Members._make([numbers, *uploaded, keys])

    def _on_device(self, history: History) -> History:
        if not self._reads_tokens and all(
            isinstance(getattr(history, f), np.ndarray) for f in PER_ROW
        ):
            return history  # only positions are wanted, and the host can work them out
        return dataclasses.replace(
            history, **{f: self._xp.upload(getattr(history, f)) for f in _FIELDS}
        )


def _draw(xp: Ops, x: Array, has_live: Array, context: Context) -> Array:
    return xp.where(has_live, draws.draw(xp, x, context), -1)[:, 0]


def _admit(xp: Ops, logits: Array, context: Context) -> tuple[Array, Array]:
    """The logits in at least float32, with NaN dropped and `+inf` taking all the mass.

    A row with no live token becomes zeros, and is marked in the column returned beside them.
    """
    x = xp.fused(_without_nan)(xp, widened(xp, logits))
    best = xp.max(x)
    x, best, has_live = xp.fused(_with_finite_best)(xp, x, best)
    return context.with_largest(x, best), has_live


def _without_nan(xp: Ops, x: Array) -> Array:
    return xp.where(x > -math.inf, x, -math.inf)


def _with_finite_best(xp: Ops, x: Array, best: Array) -> tuple[Array, Array, Array]:
    is_finite = abs(best) < math.inf
    x = xp.where(x == best, xp.where(is_finite, x, 0.0), xp.where(is_finite, x, -math.inf))
    return x, xp.where(is_finite, best, 0.0), best > -math.inf
