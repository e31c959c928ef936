"""Shows observers the rows of a step. The step itself runs as if they were not in the chain.

A fused backend never holds the row between two steps of a program. So each part of the program that
leads up to an observer is run on a copy of the row, before the step and only while it is on.
"""

from __future__ import annotations

import dataclasses
import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends.array.values import admitted, widened
from samplers.backends.draw_state import Memory
from samplers.backends.interface import Masks, Program, Row, Tap, constrained
from samplers.batch.calls import plan_for
from samplers.chain import Chain
from samplers.errors import warn
from samplers.history import PER_ROW, History
from samplers.primitives import Observer
from samplers.vocabulary import Vocabulary

_START = Tap(None, Program((), greedy=False), None)


def new_name() -> str:
    """Unlike any other in a trace file, to which several processes may add."""
    return secrets.token_hex(5)


@dataclasses.dataclass(eq=False)
class Watched:
    """A request whose chain has observers."""

    name: str
    chain: Chain
    vocabulary: Vocabulary
    row: Row
    has_failed: bool = False


class Logits(NamedTuple):
    """One row at several points of its chain, on its device: at least float32, no NaN or `+inf`."""

    values: Array  # the row as it came, and then at each point
    are_masked: tuple[bool, ...]  # for each point: whether the chain's grammar has acted
    drawn: Array  # one token: that which `Batch.draw` gives. An engine may draw another


class View:
    """One row in one step. Nothing is computed or read before it is asked for."""

    def __init__(self, step: _Step, number: int, request: Watched, observer: Observer) -> None:
        self._step, self._number, self._observer = step, number, observer
        self.request, self.xp = request, step.watch.xp
        _, _, prompt_end, end, self._draft_start, draft_end = step.columns[:, number].tolist()
        self.drafts: int = max(draft_end - self._draft_start, 0)
        self.position: int = end - prompt_end + self.drafts

    def tokens(self) -> tuple[list[int], list[int]]:
        """The prompt and the output, drafts included."""
        step, first = self._step, self._draft_start
        slot, start, prompt_end, end, _, _ = step.columns[:, self._number].clip(0).tolist()
        tokens = step.tokens[slot, start:end].tolist()
        drafts = step.history.drafts[first : first + self.drafts].tolist() if self.drafts else []
        return tokens[: prompt_end - start], tokens[prompt_end - start :] + drafts

    def logits(self, points: Sequence[int]) -> Logits:
        """`points` are among the places where the observer stands, which count from 0."""
        xp, row = self.xp, self.request.row
        ours = [tap for tap in row.program.taps if tap.observer is self._observer]
        taps = [_START, *(ours[point] for point in points), row.program.taps[-1]]
        rows = [Row(tap.before, row.key, 0) for tap in taps]
        values, draw = self._step.run(self._number, rows)
        values = admitted(xp, values)
        if row.program.draw:
            is_drawing = xp.upload(np.array([tap.draw is not None for tap in taps]))[:, None]
            values = xp.where(is_drawing, self._odds(values[-1:]), values)
        are_masked = tuple(tap.before.mask is not None for tap in taps[1:-1])
        return Logits(values[:-1], are_masked, draw(values)[-1:])

    def _odds(self, x: Array) -> Array:
        from samplers.backends.array import draws

        xp, (program, _, slot) = self.xp, self.request.row
        step: Any = program.draw
        slots, position = xp.upload(np.array([slot])), xp.upload(np.array([[self.position]]))
        start = xp.upload(np.array([[min(step.start, 1e38)]], np.float32))
        return draws.odds(xp, x, step, self._step.watch.memory.recall(xp, slots, position, start))


class Watch:
    """The watched rows of one lineup."""

    def __init__(
        self,
        xp: Ops,
        rows: Sequence[Row],
        requests: Sequence[Watched | None],
        backend: str | None,
        memory: Memory,
    ) -> None:
        self.xp, self.backend, self.memory = xp, backend, memory
        self.masked = [number for number, _ in constrained(rows)]
        self._rows: dict[Observer, dict[int, Watched]] = {}
        for number, request in enumerate(requests):
            for tap in request.row.program.taps if request else ():
                if request and tap.observer:
                    self._rows.setdefault(tap.observer, {})[number] = request

    def look(self, logits: Array, history: History, masks: Masks | None, tokens: Array) -> None:
        """`tokens`, unless None, are read in place of the history's."""
        for observer, rows in self._rows.items():
            if not observer.is_on():
                continue
            step = _Step(self, logits, history, masks, history.tokens if tokens is None else tokens)
            for number, request in rows.items():
                try:
                    with self.xp.quiet():
                        view = View(step, number, request, observer)
                        if view.position >= 0:  # or the engine is still reading the prompt
                            observer.see(view)
                except Exception as error:
                    if not request.has_failed:
                        warn(f"Records of the request {request.name} are lost: {error!r:.300}")
                    request.has_failed = True


@dataclasses.dataclass
class _Step:
    watch: Watch
    logits: Array
    history: History
    masks: Masks | None
    tokens: Array

    @functools.cached_property
    def columns(self) -> Array:
        """The history's fields for each row, on the host. This waits for a device."""
        return np.array([getattr(self.history, name).tolist() for name in PER_ROW], np.int64)

    def run(self, number: int, rows: Sequence[Row]) -> tuple[Array, Callable[[Array], Array]]:
        """Copies of one row of the logits after each of `rows`' programs, and how to draw."""
        watch, xp, copies = self.watch, self.watch.xp, [number] * len(rows)
        values = widened(xp, self.logits[xp.upload(np.array(copies))])
        history = dataclasses.replace(
            self.history,
            max_length=[self.history.max_length[number]] * len(rows),
            **dict(zip(PER_ROW, self.columns[:, copies].copy(order="C"), strict=True)),
        )
        masks = None
        if self.masks and (count := sum(row.program.mask is not None for row in rows)):
            entry = int(self.masks.entries[watch.masked.index(number)].item())
            masks = Masks(self.masks.table, np.full(count, entry))
        plan = plan_for(watch.backend, xp, rows, values, watch.memory)
        values = plan.process(xp.writable(values), history, masks)
        return values, lambda final: plan.draw(final, history)
