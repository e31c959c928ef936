"""What a backend is given, and what it must offer."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from samplers import limits
from samplers.arrays import Array, Ops
from samplers.history import History
from samplers.primitives import Ban, Draw, HistoryEdit, Primitive

if TYPE_CHECKING:
    from samplers.memory import Memory


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """A lowered chain. Requests with one chain share it, so what a backend derives is shared."""

    steps: tuple[Primitive, ...]
    greedy: bool

    @functools.cached_property
    def reach(self) -> int:
        """How many of the newest tokens it may read."""
        return max(map(_reach, self.steps), default=0)

    @property
    def draw(self) -> Draw | None:
        last = self.steps[-1] if self.steps else None
        return last if isinstance(last, Draw) else None


def _reach(step: Primitive) -> int:
    if isinstance(step, HistoryEdit):
        return limits.INTEGER if step.window is None else step.window
    return limits.SEQUENCE if isinstance(step, Ban) else 0


class Row(NamedTuple):
    program: Program
    key: tuple[int, int]  # of the random streams
    slot: int  # in the `Memory`, or 0 if the program has no `Draw`


class Plan(Protocol):
    """A backend's preparation for some rows, kept until the rows or the kind of logits change.

    The logits have at least one row, and every field of the history is filled in. `process` and
    `sample` may write to the logits. A row with no live token draws -1. If the same `History`
    object comes again, only the values in its arrays and its `max_length` have changed.
    """

    def process(self, logits: Array, history: History) -> Array: ...

    def draw(self, logits: Array, history: History) -> Array: ...

    def sample(self, logits: Array, history: History) -> Array: ...


class Backend(NamedTuple):
    plan: Callable[[Ops, Sequence[Row], Array, Memory], Plan]  # for such logits as those
    refusal: Callable[[Ops, Array], str | None]  # why it cannot take these logits, if it cannot
    priority: int  # the highest that takes the logits is the default
