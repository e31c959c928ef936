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
from samplers.backends.interface import Masks, Row, constrained
from samplers.history import PER_ROW, History

_Function = Callable[[Ops, Array, Arguments, Context], Array]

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
        keys = xp.upload(np.array([row.key for row in rows], np.int32))
        greedy = xp.upload(np.array([row.program.greedy for row in rows], bool))[:, None]
        self._all = Members(range(len(rows)), xp.arange(len(rows)), keys, greedy)
        self._constrained: Array = (
            xp.upload(np.array(found)) if (found := constrained(rows)) else None
        )
        self.numbers = xp.zeros(len(rows), "float32")
        self._groups = [self._group(rows, kinds, numbers) for kinds, numbers in members.items()]

    def process(self, logits: Array, history: History, masks: Masks | None) -> Array:
        xp, history = self._xp, self._on_device(history)
        with xp.quiet():
            if masks:
                rows, end_tokens = self._constrained[:, 0], self._constrained[:, 1:]
                table, entries = map(xp.upload, masks)
                masked = apply_masks(xp, logits[rows], table[entries], end_tokens)
                logits = xp.put(logits, rows, masked)
            for members, steps, has_number in self._groups:
                number = self.numbers[members.rows][:, None] if has_number else None
                given, context = logits[members.rows], Context(xp, history, members, number)
                x, has_live = _admit(xp, given)
                for function, args in steps:
                    x = function(xp, x, args, context)
                result = xp.where(has_live, _narrow(xp, x, dtype_name(logits)), given)
                logits = xp.put(logits, members.rows, result)
                if has_number:
                    number = xp.where(has_live, xp.astype(context.number, "float32"), number)
                    self.numbers = xp.put(self.numbers, members.rows, number[:, 0])
        return logits

    def draw(self, logits: Array, history: History) -> Array:
        xp = self._xp
        context = Context(xp, self._on_device(history), self._all)
        with xp.quiet():
            x, has_live = _admit(xp, logits)
            return xp.where(has_live, draws.draw(xp, x, context), -1)[:, 0]

    def sample(self, logits: Array, history: History, masks: Masks | None) -> Array:
        return self.draw(self.process(logits, history, masks), history)

    def _group(self, rows: Sequence[Row], kinds: tuple[type, ...], numbers: list[int]) -> _Group:
        columns = zip(*(rows[number].program.steps for number in numbers), strict=True)
        steps = [
            (_FUNCTIONS[kind], Arguments(self._xp, column, kinds[:place].count(kind)))
            for place, (kind, column) in enumerate(zip(kinds, columns, strict=True))
        ]
        chosen = self._xp.upload(np.array(numbers))
        members = Members(numbers, chosen, self._all.keys[chosen], self._all.greedy[chosen])
        return _Group(members, steps, issubclass(kinds[-1], primitives.Draw))

    def _on_device(self, history: History) -> History:
        fields = ("tokens", "drafts", *PER_ROW)
        return dataclasses.replace(
            history, **{f: self._xp.upload(getattr(history, f)) for f in fields}
        )


def _admit(xp: Ops, logits: Array) -> tuple[Array, Array]:
    """The logits in at least float32, with NaN dropped and `+inf` taking all the mass.

    A row with no live token becomes zeros, and is marked in the column returned beside them.
    """
    x = logits if dtype_name(logits) == "float64" else xp.astype(logits, "float32")
    x = xp.where(x > -math.inf, x, -math.inf)
    best = xp.max(x)
    x = xp.where(x == math.inf, 0.0, xp.where(best == math.inf, -math.inf, x))
    return xp.where(best == -math.inf, 0.0, x), best > -math.inf


def _narrow(xp: Ops, x: Array, dtype: str) -> Array:
    if dtype == dtype_name(x):
        return x
    best = xp.max(x)
    fits = abs(xp.astype(best, dtype)) < math.inf
    return xp.astype(x - xp.where(fits, 0.0, best), dtype)
