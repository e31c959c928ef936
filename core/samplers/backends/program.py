"""`Program`: a lowered chain, as a backend is given it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from samplers import limits, walking
from samplers import primitives as p
from samplers.filter_tables import LONGEST_SYMBOL


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """A lowered chain. Requests with one chain share it, so what a backend derives is shared."""

    steps: tuple[p.Primitive, ...]
    greedy: bool
    mask: p.Mask | None = None  # acts before the steps
    taps: tuple[Tap, ...] = ()  # no concern of a backend's. If any, the last is at the end
    earlier_ceilings: int = 0  # in the chain before these steps. Each has its own random stream

    @classmethod
    def of(cls, lowered: Sequence[p.Primitive], greedy: bool) -> Program:
        lowered = [step for step in lowered if not (greedy and isinstance(step, p.Keyed))]
        mask = next((step for step in lowered if isinstance(step, p.Mask)), None)
        steps = _forces_first(s for s in lowered if not isinstance(s, p.Mask | p.Observe))
        if not any(isinstance(step, p.Observe) for step in lowered):
            return cls(steps, greedy, mask)
        taps, here = [], Tap(None, cls((), greedy), None)
        for step in lowered:
            if isinstance(step, p.Observe):
                taps.append(here._replace(observer=step.observer))
            else:
                draw = step if isinstance(step, p.Draw) else here.draw
                done = here.before.steps + (() if step is mask or step is draw else (step,))
                here = Tap(None, cls(_forces_first(done), greedy, mask), draw)
        return cls(steps, greedy, mask, (*taps, here))

    @functools.cached_property
    def reach(self) -> int:
        """Return how many of the newest tokens the program may read."""
        return max(map(reach_of, self.steps), default=0)

    @functools.cached_property
    def list_entries(self) -> int:
        """Return how many token ids and numbers the program's steps list."""
        return sum(map(list_entries_of, walking.flattened(self.steps)))

    @functools.cached_property
    def draw(self) -> p.Draw | None:
        """Return the last step if it samples the token, or else None."""
        last = self.steps[-1] if self.steps else None
        return last if isinstance(last, p.Draw) else None

    @property
    def ends_in_a_draw(self) -> bool:
        """Return whether the last step may leave only the token that it has sampled."""
        return any(isinstance(step, p.Draw | p.Keyed) for step in self.steps[-1:])


class Tap(NamedTuple):
    """A place in a program at which an observer stands."""

    observer: p.Observer | None
    before: Program  # all that precedes it, but for a draw
    draw: p.Draw | None  # if one precedes it


EMPTY = Program((), greedy=False)


def reach_of(step: p.Primitive) -> int:
    """Return how many of the newest tokens a step may read."""
    if isinstance(step, p.HistoryEdit | p.Call):
        return limits.INTEGER if step.window is None else step.window
    match step:
        case p.Ban() | p.BiasPhrases():
            return limits.SEQUENCE
        case p.Age() if len(step.opens):
            below = limits.INTEGER if step.below is None else step.below
            return min(below + limits.SEQUENCE, limits.INTEGER)
        case p.Filter():
            return LONGEST_SYMBOL * step.table.depth
        case p.Keyed():
            return min(step.window + step.length, limits.INTEGER)
        case p.Loop():
            return step.span
        case p.Gate():
            return max(map(reach_of, [*step.tests, *step.then, *step.otherwise]), default=0)
        case p.Ramp():
            return reach_of(step.since)
        case p.Force():
            tested = max(map(reach_of, step.tests), default=0)
            return min(tested + max(len(step.tokens), p.LONGEST_WAIT), limits.INTEGER)
    return 0


def _forces_first(steps: Iterable[p.Primitive]) -> tuple[p.Primitive, ...]:
    """Move each `Force` to the front with its `Gate`'s tests, and drop the emptied gates."""
    forces, others = list[p.Primitive](), list[p.Primitive]()
    for step in steps:
        if isinstance(step, p.Gate):
            for branch, negated in (step.then, False), (step.otherwise, True):
                own = (one for one in branch if isinstance(one, p.Force))
                forces += (dataclasses.replace(f, tests=step.tests, negated=negated) for f in own)
            then, otherwise = (
                [one for one in branch if not isinstance(one, p.Force)]
                for branch in (step.then, step.otherwise)
            )
            others += [p.Gate(step.tests, then, otherwise)] if then or otherwise else []
        else:
            (forces if isinstance(step, p.Force) else others).append(step)
    return (*forces, *others)


def list_entries_of(step: p.Primitive) -> int:
    """Return how many token ids and numbers a step lists."""
    match step:
        case p.PenalizeRepeats():
            firsts = {id(first): len(first) for first, _ in step.breakers}  # many share one
            rests = sum(2 + len(rest) for _, rest in step.breakers)
            return len(step.penalties) + sum(firsts.values()) + rests
        case p.Bias():
            return 2 * len(step.tokens)
        case p.Ban(phrases=np.ndarray() as table):
            return len(table) + table.size
        case p.Ban():
            return sum(1 + len(phrase) for phrase in step.phrases)
        case p.BiasPhrases():
            return sum(2 + len(phrase) for phrase in step.phrases)
        case p.Age():
            return sum(1 + len(marker) for marker in (*step.opens, *step.closes))
        case p.Force():
            return len(step.tokens) + 2 * len(step.splits.tokens)
        case p.Ramp():
            return len(step.tokens)
        case p.Ceiling() | p.PenalizeSeen() | p.BanRepeats():
            return len(step.protected)
    return 0
