"""Runs one sequence of primitives on some rows together, each with its own arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samplers import primitives, walking
from samplers.arrays import Array, Ops
from samplers.arrays.values import wide_dtype, widened
from samplers.backends.array import calls, control, cuts, draws, edits, keyed, maps
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.context import Context, Drawn, Members
from samplers.backends.draw_state import DrawState, start_of
from samplers.backends.interface import Entry
from samplers.history import FullHistory

_Function = Callable[[Ops, Array, Arguments, Context], Array]
_Steps = list[tuple[_Function, Arguments]]

FUNCTIONS: dict[type, _Function] = {
    primitives.PenalizeSeen: edits.penalize_seen,
    primitives.PenalizeRepeats: edits.penalize_repeats,
    primitives.BanRepeats: edits.ban_repeats,
    primitives.Bias: edits.bias,
    primitives.Ban: edits.ban,
    primitives.BiasPhrases: edits.bias_phrases,
    primitives.Ramp: edits.ramp,
    primitives.Filter: edits.filter_tokens,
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
    primitives.Keyed: keyed.draw_keyed,
    primitives.Call: calls.call,
}


class Logprobs:
    """Adds up each row's log-probability over its draws: that of a step, and the final one."""

    def __init__(self, xp: Ops, rows: int, dtype: str) -> None:
        self._xp, self.sums = xp, xp.zeros(rows, wide_dtype(dtype))

    def add(self, places: Array, drawn: Drawn | None, has_live: Array, context: Context) -> None:
        if drawn:
            found = self._xp.where(has_live, draws.logprob(self._xp, drawn, context), -math.inf)
            self.sums = self._xp.put(self.sums, places, self.sums[places] + found[:, 0])


class Group:
    """Some rows of a step whose programs have the same kinds of step."""

    def __init__(self, xp: Ops, rows: NDArray[np.int64], entries: Sequence[Entry]) -> None:
        self._xp, self.rows, self.places = xp, rows, xp.upload(rows)
        self._members = Members.of(xp, entries)
        steps = _steps_of(
            xp, [one.program.steps for one in entries], entries[0].program.earlier_ceilings
        )
        self._forces = [args for _, args in steps if type(args.steps[0]) is primitives.Force]
        self._steps = steps[len(self._forces) :]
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
        forced = self._forced(x, context) if self._forces else None
        x, has_drawn = _run(xp, x, self._steps, context), has_live
        if forced is not None:
            is_forced = xp.max(forced) > -math.inf
            x, has_drawn = xp.where(is_forced, forced, x), has_live & ~is_forced
            if drawn := context.drawn:
                context.drawn = drawn._replace(counts=has_drawn & drawn.counts)
        if rings is not None:
            after = xp.where(has_drawn, xp.astype(context.number, "float32"), before)
            state.keep(xp, rings, history, after)
            x = state.along_with(xp, x)
        return x, has_live, context

    def sample(
        self, logits: Array, history: FullHistory, state: DrawState, logprobs: Logprobs | None
    ) -> Array:
        """Return a token for each row, drawn from its result before that is rounded."""
        x, has_live, context = self.run(logits, history, state)
        tokens = draws.draw(self._xp, x, context)
        if logprobs:
            logprobs.add(self.places, context.drawn, has_live, context)
            logprobs.add(self.places, Drawn(x, tokens), has_live, context)
        return self._xp.fused(_if_live)(self._xp, has_live, tokens)

    def forced(self, logits: Array, history: FullHistory) -> Array:
        """Return the rows as their `Force` steps leave them, with no token where none acts."""
        context = Context(self._xp, history, self._members)
        x, has_live = _sanitize(self._xp, logits, context)
        return self._xp.where(has_live, self._forced(x, context), -math.inf)

    def _forced(self, x: Array, context: Context) -> Array:
        found = -math.inf
        for args in reversed(self._forces):  # so that the leftmost wins
            only, acts = control.forced(self._xp, x, args, context)
            found = self._xp.where(acts, only, found)
        return found


def _steps_of(xp: Ops, programs: Sequence[Sequence[Any]], ceilings: int) -> _Steps:
    """Return the function and the arguments for each step of some programs of one shape."""
    steps, leaders = [], None
    for column in zip(*programs, strict=True):
        kind, args = type(column[0]), Arguments(xp, column, ceilings, leaders)
        steps.append((FUNCTIONS.get(kind, _gate), args))
        ceilings += walking.count_ceilings(column[:1])
        if kind is primitives.KeepBest:
            leaders = max(args.largest("count"), 1)
        elif not issubclass(kind, primitives.Cut | primitives.Map):  # it can split a tie
            leaders = None
    return steps


def _run(xp: Ops, x: Array, steps: _Steps, context: Context) -> Array:
    for function, args in steps:
        x = function(xp, x, args, context)
    return x


def _gate(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    """Run both branches on all the rows, since the host does not know which row needs which."""
    then, otherwise = (_run(xp, x, branch, context) for branch in args.table(_branches_of))
    return xp.where(control.all_hold(xp, args, context), then, otherwise)


def _branches_of(args: Arguments) -> list[_Steps]:
    branches = [gate.then for gate in args.steps], [gate.otherwise for gate in args.steps]
    return [_steps_of(args.xp, branch, args.occurrence) for branch in branches]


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
