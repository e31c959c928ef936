"""Runs one sequence of primitives on some rows together, each with its own arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from samplers import primitives
from samplers.arrays import Array, Ops
from samplers.arrays.values import widened
from samplers.backends.array import calls, cuts, draws, edits, maps
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.context import Context, Members
from samplers.backends.draw_state import DrawState, start_of
from samplers.backends.interface import Entry
from samplers.history import FullHistory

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
    primitives.Call: calls.call,
}


class Group:
    """Some rows of a step whose programs have the same kinds of step."""

    def __init__(self, xp: Ops, rows: NDArray[np.int64], entries: Sequence[Entry]) -> None:
        self._xp, self.rows, self.places = xp, rows, xp.upload(rows)
        self._members = Members.of(xp, entries)
        self._steps: list[tuple[_Function, Arguments]] = []
        ceilings, leaders = entries[0].program.earlier_ceilings, None
        for column in zip(*(entry.program.steps for entry in entries), strict=True):
            kind, args = type(column[0]), Arguments(xp, column, ceilings, leaders)
            self._steps.append((_FUNCTIONS[kind], args))
            ceilings += kind is primitives.Ceiling
            if kind is primitives.KeepBest:
                leaders = max(args.largest("count"), 1)
            elif issubclass(kind, primitives.Edit | primitives.Call):  # these can split a tie
                leaders = None
        starts = [[start_of(entry.program.draw)] for entry in entries if entry.program.draw]
        self._starts = xp.upload(np.array(starts, np.float32)) if starts else None
        self._rings = xp.upload(np.array([entry.ring for entry in entries])) if starts else None

    def run(
        self, logits: Array, history: FullHistory, state: DrawState
    ) -> tuple[Array, Array, Context]:
        """Return the rows after their steps, a column of which had a live token, and a context."""
        xp, rings = self._xp, self._rings
        before = None if rings is None else state.recall(xp, rings, history, self._starts)
        context = Context(xp, history, self._members, before)
        x, has_live = _sanitize(xp, logits, context)
        for function, args in self._steps:
            x = function(xp, x, args, context)
        if rings is not None:
            after = xp.where(has_live, xp.astype(context.number, "float32"), before)
            state.keep(xp, rings, history, after)
            x = state.along_with(xp, x)
        return x, has_live, context

    def sample(self, logits: Array, history: FullHistory, state: DrawState) -> Array:
        """Return a token for each row, drawn from its result before that is rounded."""
        x, has_live, context = self.run(logits, history, state)
        return self._xp.fused(_if_live)(self._xp, has_live, draws.draw(self._xp, x, context))


def _sanitize(xp: Ops, logits: Array, context: Context) -> tuple[Array, Array]:
    """Return the logits in at least float32, with NaN dropped and all the mass at `+inf`.

    A row with no live token becomes zeros, and is marked in the column returned beside them.
    """
    x, best, has_live = xp.fused(_with_finite_best)(xp, widened(xp, logits))
    return context.with_largest(x, best), has_live


def _if_live(xp: Ops, has_live: Array, tokens: Array) -> Array:
    return xp.where(has_live, tokens, -1)[:, 0]


def _with_finite_best(xp: Ops, x: Array) -> tuple[Array, Array, Array]:
    x = xp.where(x > -math.inf, x, -math.inf)
    best = xp.max(x)
    is_finite = abs(best) < math.inf
    x = xp.where(x == best, xp.where(is_finite, x, 0.0), xp.where(is_finite, x, -math.inf))
    return x, xp.where(is_finite, best, 0.0), best > -math.inf
