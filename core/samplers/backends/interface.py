"""What a backend is given, and what it must offer."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from samplers import limits
from samplers.arrays import Array, Ops
from samplers.history import History
from samplers.primitives import Ban, Call, Draw, HistoryEdit, Mask, Observe, Observer, Primitive

if TYPE_CHECKING:
    from samplers.backends.draw_state import Memory


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """A lowered chain. Requests with one chain share it, so what a backend derives is shared."""

    steps: tuple[Primitive, ...]
    greedy: bool
    mask: Mask | None = None  # acts before the steps
    taps: tuple[Tap, ...] = ()  # no concern of a backend's. If any, the last is at the end

    @classmethod
    def of(cls, lowered: Sequence[Primitive], greedy: bool) -> Program:
        mask = next((step for step in lowered if isinstance(step, Mask)), None)
        steps = tuple(step for step in lowered if not isinstance(step, Mask | Observe))
        if not any(isinstance(step, Observe) for step in lowered):
            return cls(steps, greedy, mask)
        taps, here = [], Tap(None, cls((), greedy), None)
        for step in lowered:
            if isinstance(step, Observe):
                taps.append(here._replace(observer=step.observer))
            else:
                draw = step if isinstance(step, Draw) else here.draw
                done = here.before.steps + (() if step is mask or step is draw else (step,))
                here = Tap(None, cls(done, greedy, mask), draw)
        return cls(steps, greedy, mask, (*taps, here))

    @functools.cached_property
    def reach(self) -> int:
        """How many of the newest tokens it may read."""
        return max(map(_reach, self.steps), default=0)

    @functools.cached_property
    def has_calls(self) -> bool:
        """If so, a backend is given only the parts between them."""
        return any(isinstance(step, Call) for step in self.steps)

    @property
    def draw(self) -> Draw | None:
        last = self.steps[-1] if self.steps else None
        return last if isinstance(last, Draw) else None


class Tap(NamedTuple):
    """A place in a program."""

    observer: Observer | None
    before: Program  # all that precedes it, but for a draw
    draw: Draw | None  # if one precedes it


def _reach(step: Primitive) -> int:
    if isinstance(step, HistoryEdit | Call):
        return limits.INTEGER if step.window is None else step.window
    return limits.SEQUENCE if isinstance(step, Ban) else 0


class Row(NamedTuple):
    program: Program
    key: tuple[int, int]  # of the random streams
    slot: int  # in the `Memory`, or 0 if the program has no `Draw`


class Masks(NamedTuple):
    """One step's masks, in the logits' memory: `table[entries[i]]` for the `i`-th row with one."""

    table: Array  # int32, `[any number, words]`. It allows no token past its end
    entries: Array


def constrained(rows: Sequence[Row]) -> list[tuple[int, int]]:
    """The number and the end token of each row with a mask."""
    return [(n, row.program.mask.end_token) for n, row in enumerate(rows) if row.program.mask]


class Plan(Protocol):
    """A backend's preparation for some rows, kept until the rows or the kind of logits change.

    The logits have at least one row, and every field of the history is filled in. `process` and
    `sample` may write to the logits. A row with no live token draws -1. If the same `History`
    object comes again, only the values in its arrays and its `max_length` have changed.
    """

    def process(self, logits: Array, history: History, masks: Masks | None) -> Array: ...

    def draw(self, logits: Array, history: History) -> Array: ...

    def sample(self, logits: Array, history: History, masks: Masks | None) -> Array: ...


class Backend(NamedTuple):
    plan: Callable[[Ops, Sequence[Row], Array, Memory], Plan]  # for such logits as those
    refusal: Callable[[Ops, Array], str | None]  # why it cannot take these logits, if it cannot
    priority: int  # the highest that takes the logits is the default
