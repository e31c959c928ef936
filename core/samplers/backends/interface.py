"""What a backend is given, and what it must offer.

A backend's `Runner` keeps a table with an `Entry` for each slot. It is told of the entries that
change, and a step then only names the slot of each row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends.program import EMPTY, Program
from samplers.backends.rows import Rows
from samplers.backends.workspace import Workspace
from samplers.primitives import Primitive

# The bits of a step's task. They are plain integers, since an enum's arithmetic is slow.
RUN = 1  # run each row's program
WRITE = 2  # and leave the result in the logits
DRAW = 4  # draw a token from the result
LOGPROB = 8  # and find its log-probability
PROCESS = RUN | WRITE


class Entry(NamedTuple):
    """What a backend knows of the request in one slot."""

    program: Program
    key: tuple[int, int]  # of the random streams
    ring: int  # in the `DrawState`, or 0 if the program has no `Draw`


VACANT = Entry(EMPTY, (0, 0), 0)


class Masks(NamedTuple):
    """Masks for some rows of a step: `table[entries[i]]` is that of the row `rows[i]`."""

    table: Array  # int32, `[any number, words]`. It allows no token past its end
    entries: Array
    rows: Array
    end_tokens: Array
    is_last: bool = True  # of the parts in which a step's masks come


class Runner(Protocol):
    """Runs steps for one batch, on logits of one library, device, dtype and vocabulary."""

    def assign(self, entries: Mapping[int, Entry]) -> None:
        """Write these slots of the table. Every slot of a step has been assigned before it."""

    def run(self, task: int, logits: Array, rows: Rows, masks: Iterable[Masks]) -> Array:
        """Return the drawn tokens if the task has `DRAW`, and otherwise the logits.

        With `LOGPROB` it returns the tokens and their log-probabilities. If a step of the program
        drew the token, that is under the distribution from which it drew. A greedy row has 0.

        There is at least one row. Only a task with `RUN` may write to the logits. A row with no
        live token draws -1. Each of `masks` must be applied before the next is asked for. On the
        host, there is at most one.
        """

    def reserve(self) -> None:
        """Take now all the working memory that any step can need."""


class Backend(NamedTuple):
    start: Callable[[Ops, Array, Workspace], Runner]  # for such logits as those
    refusal: Callable[[Ops, Array], str | None]  # why it cannot take these logits, if it cannot
    priority: int  # the highest that takes the logits is the default
    lacks: Callable[[Primitive], bool] = lambda step: (
        False
    )  # whether `array` must run a step for it
    takes_separate_rows: bool = False  # as its logits, to be read and written where they lie


def with_room(table: Any, slots: int, filler: Any = 0) -> Any:
    """Return a NumPy table that has at least `slots` rows: `table` itself, or a longer copy."""
    if len(table) >= slots:
        return table
    longer = np.empty((max(slots, 2 * len(table)), *table.shape[1:]), table.dtype)
    longer[: len(table)], longer[len(table) :] = table, filler
    return longer
