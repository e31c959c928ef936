"""`Program`: a lowered chain, as a backend is given it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samplers import limits
from samplers import primitives as p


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
        mask = next((step for step in lowered if isinstance(step, p.Mask)), None)
        steps = tuple(step for step in lowered if not isinstance(step, p.Mask | p.Observe))
        if not any(isinstance(step, p.Observe) for step in lowered):
            return cls(steps, greedy, mask)
        taps, here = [], Tap(None, cls((), greedy), None)
        for step in lowered:
            if isinstance(step, p.Observe):
                taps.append(here._replace(observer=step.observer))
            else:
                draw = step if isinstance(step, p.Draw) else here.draw
                done = here.before.steps + (() if step is mask or step is draw else (step,))
                here = Tap(None, cls(done, greedy, mask), draw)
        return cls(steps, greedy, mask, (*taps, here))

    @functools.cached_property
    def reach(self) -> int:
        """How many of the newest tokens it may read."""
        return max(map(reach_of, self.steps), default=0)

    @functools.cached_property
    def list_entries(self) -> int:
        """How many token ids and numbers its steps list."""
        return sum(map(list_entries_of, self.steps))

    @functools.cached_property
    def draw(self) -> p.Draw | None:
        """The last step, if that draws the token."""
        last = self.steps[-1] if self.steps else None
        return last if isinstance(last, p.Draw) else None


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
    return limits.SEQUENCE if isinstance(step, p.Ban) else 0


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
        case p.Ceiling():
            return len(step.protected)
    return 0
