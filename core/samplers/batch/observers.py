"""Shows observers the rows of a step. The step itself runs as if they were not in the chain.

A fused backend never holds the row between two steps of a program. So each part of the program that
leads up to an observer is run on a copy of the row, before the step and only while it is on.
"""

from __future__ import annotations

import dataclasses
import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samplers.arrays import Array, Ops
from samplers.arrays.values import sanitized, widened
from samplers.backends.draw_state import start_of
from samplers.backends.interface import DRAW, PROCESS, Entry, Masks, Runner
from samplers.backends.program import EMPTY, Program, Tap
from samplers.backends.rows import Rows
from samplers.backends.workspace import Workspace
from samplers.chain import Chain
from samplers.errors import warn
from samplers.history import FullHistory
from samplers.primitives import Bias, Force, Gate, Observer, Primitive, Snapshots
from samplers.vocabulary import Vocabulary

_START = Tap(None, EMPTY, None)


def new_name() -> str:
    """Return a name for a request unlike any other in a trace, to which several processes add."""
    return secrets.token_hex(5)


@dataclasses.dataclass(eq=False)
class Watched:
    """A request whose chain has observers."""

    name: str
    chain: Chain
    vocabulary: Vocabulary
    entry: Entry
    has_failed: bool = False


class Watch:
    """The watched requests of a batch, by observer and slot."""

    def __init__(self, workspace: Workspace, start: Callable[[Array], Runner]) -> None:
        self.workspace, self.start = workspace, start
        self.requests: dict[Observer, dict[int, Watched]] = {}

    def assign(self, slot: int, request: Watched | None) -> None:
        for observer, requests in list(self.requests.items()):
            requests.pop(slot, None)
            if not requests:
                del self.requests[observer]
        for tap in request.entry.program.taps if request else ():
            if request and tap.observer:
                self.requests.setdefault(tap.observer, {})[slot] = request

    def show(self, xp: Ops, logits: Array, rows: Rows, masks: Masks | None) -> None:
        """Show each observer that is on the rows of its requests. That may wait for the device."""
        for observer, requests in self.requests.items():
            if not observer.is_on() or requests.keys().isdisjoint(rows.requests.tolist()):
                continue
            self.workspace.release()
            step = _Step(self, xp, logits, rows.with_host_slots(), masks)
            for row, request in enumerate(map(requests.get, rows.slots.tolist())):
                if request:
                    _show(observer, step, row, request)


def _show(observer: Observer, step: _Step, row: int, request: Watched) -> None:
    try:
        with step.xp.quiet():
            view = _View(step, row, request, observer)
            if view.position >= 0:  # or the engine is still reading the prompt
                observer.see(view)
    except Exception as error:
        if not request.has_failed:
            warn(f"Records of the request {request.name} are lost: {error!r:.300}")
        request.has_failed = True


@dataclasses.dataclass
class _Step:
    watch: Watch
    xp: Ops
    logits: Array
    rows: Rows
    masks: Masks | None

    @functools.cached_property
    def history(self) -> FullHistory:
        """Return the history with its per-row fields on the host. This waits for a device."""
        return self.rows.history(self.xp).on_host()

    def masks_of(self, row: int, entries: Sequence[Entry]) -> list[Masks]:
        """Return the row's mask for those of its copies whose programs have it."""
        copies = np.flatnonzero([entry.program.mask is not None for entry in entries])
        if self.masks is None or not len(copies):
            return []
        table, places, rows, end_tokens, _ = self.masks
        own = np.flatnonzero(rows == row)[:1]
        return [Masks(table[places[own]], 0 * copies, copies, end_tokens[own].repeat(len(copies)))]


class _View:
    """Implements the `View` that an observer is given."""

    def __init__(self, step: _Step, row: int, request: Watched, observer: Observer) -> None:
        self._step, self._row, self._observer = step, row, observer
        self._history = step.history.select(np.array([row]))
        self.request, self.xp = request, step.xp
        self.drafts = int(self._history.draft_counts()[0])
        self.position = int(self._history.positions()[0])

    def tokens(self) -> tuple[list[int], list[int]]:
        own, stored = self._history, self._step.rows.host_tokens
        fields = own.slots, own.starts, own.prompt_ends, own.ends, own.draft_starts
        slot, start, prompt_end, end, first = (max(int(field[0]), 0) for field in fields)
        tokens = (own.tokens if stored is None else stored)[slot, start:end].tolist()
        drafts = own.drafts[first : first + self.drafts].tolist() if self.drafts else []
        return tokens[: prompt_end - start], tokens[prompt_end - start :] + drafts

    def holds(self, tests: Sequence[Primitive]) -> bool:
        xp, program = self.xp, Program((Gate(tests, [Bias([0], [1])]),), greedy=False)
        zeros = xp.zeros((1, 1), "float32")
        runner = self._reference(zeros, [Entry(program, self.request.entry.key, 0)])
        return bool(runner.run(PROCESS, zeros, Rows(np.arange(1), self._history), ())[0, 0] > 0)

    def logits(self, points: Sequence[int]) -> Snapshots:
        xp, step, (program, key, _) = self.xp, self._step, self.request.entry
        ours = [tap for tap in program.taps if tap.observer is self._observer]
        taps = [_START, *(ours[point] for point in points), program.taps[-1]]
        entries, copies = [Entry(tap.before, key, 0) for tap in taps], np.zeros(len(taps), np.int64)
        values = xp.writable(widened(xp, step.logits[xp.upload(copies + self._row)]))
        runner, rows = (
            step.watch.start(values),
            Rows(np.arange(len(taps)), self._history.select(copies)),
        )
        runner.assign(dict(enumerate(entries)))
        values = sanitized(xp, runner.run(PROCESS, values, rows, step.masks_of(self._row, entries)))
        are_forced = [False] * len(taps)
        if any(isinstance(one, Force) for one in program.steps[:1]):
            forced = self._reference(values, entries).forced(values, rows)
            are_forced = (xp.max(forced)[:, 0] > -np.inf).tolist()
        if program.draw:
            is_drawing = xp.upload(np.array([tap.draw is not None for tap in taps]))[:, None]
            values = xp.where(is_drawing, self._odds(values[-1:]), values)
        are_masked = tuple(tap.before.mask is not None for tap in taps[1:-1])
        drawn = runner.run(DRAW, values, rows, ())[-1:]
        return Snapshots(values[:-1], are_masked, drawn, tuple(are_forced[1:-1]))

    def _reference(self, like: Array, entries: Sequence[Entry]) -> Any:
        """Return a runner of the `array` backend, which can say more of a row than a kernel."""
        from samplers.backends.array.runner import ArrayRunner

        runner = ArrayRunner(self.xp, like, self._step.watch.workspace)
        runner.assign(dict(enumerate(entries)))
        return runner

    def _odds(self, x: Array) -> Array:
        """Return the logits from which the request's `Draw` draws."""
        from samplers.backends.array import draws

        xp, (program, _, ring) = self.xp, self.request.entry
        step: Any = program.draw
        rings, start = xp.upload(np.array([ring])), np.array([[start_of(step)]], np.float32)
        state = self._step.watch.workspace.draw_state
        return draws.odds(xp, x, step, state.recall(xp, rings, self._history, xp.upload(start)))
