"""Shows observers the rows of a step. The step itself runs as if they were not in the chain.

A fused backend never holds the row between two steps of a program. So each part of the program that
leads up to an observer is run on a copy of the row, before the step and only while it is on.
"""

from __future__ import annotations

import dataclasses
import functools
import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from samplers.arrays import Array, Ops, dtype_name
from samplers.backends.interface import Masks, Plan, Program, Row
from samplers.chain import Chain
from samplers.errors import warn
from samplers.history import PER_ROW, History
from samplers.primitives import Observer
from samplers.vocabulary import Vocabulary

MakePlan = Callable[[Sequence[Row], Array], Plan]

_NOTHING = Program((), greedy=False)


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
    """One row at several points of its chain, on its device and in at least float32."""

    values: Array  # the row as it came, and then at each place where the observer stands
    are_masked: tuple[bool, ...]  # for each of those places: whether the chain's grammar has acted
    drawn: Array  # one token: that which `Batch.draw` gives. An engine may draw another


class View:
    """One row in one step. Nothing is computed or read before it is asked for."""

    def __init__(self, step: _Step, number: int, request: Watched, observer: Observer) -> None:
        self._step, self._number, self._observer = step, number, observer
        self.request, self.xp = request, step.xp
        _, _, prompt_end, end, self._draft_start, draft_end = step.columns[:, number].tolist()
        self.drafts: int = max(draft_end - self._draft_start, 0)
        self.position: int = end - prompt_end + self.drafts

    def tokens(self) -> tuple[list[int], list[int]]:
        """The prompt and the output, drafts included."""
        prompt, output = self._step.tokens_of(self._number)
        start = self._draft_start
        drafts = self._step.history.drafts[start : start + self.drafts] if self.drafts else None
        return prompt, output if drafts is None else output + drafts.tolist()

    def logits(self) -> Logits:
        row = self.request.row
        taps = [tap.before for tap in row.program.taps if tap.observer is self._observer]
        # No two rows may update one memory.
        programs = list(dict.fromkeys([_NOTHING, *taps, row.program.bare or row.program]))
        values, drawn = self._step.run(self._number, [row._replace(program=p) for p in programs])
        places = self.xp.upload(np.array([0, *map(programs.index, taps)]))
        return Logits(values[places], tuple(tap.mask is not None for tap in taps), drawn[-1:])


class Watch:
    """The watched rows of one lineup."""

    def __init__(
        self, xp: Ops, requests: Sequence[Watched | None], masked: list[int], make_plan: MakePlan
    ) -> None:
        """`masked` are the numbers of the rows with a mask."""
        self._xp, self._step = xp, functools.partial(_Step, xp, make_plan, masked)
        self._rows: dict[Observer, list[tuple[int, Watched]]] = {}
        for number, request in enumerate(requests):
            taps = request.row.program.taps if request else ()
            for observer in dict.fromkeys(tap.observer for tap in taps):
                self._rows.setdefault(observer, []).append((number, request))  # type: ignore[arg-type]

    def look(self, logits: Array, history: History, masks: Masks | None, tokens: Array) -> None:
        """`tokens`, unless None, are read in place of the history's."""
        for observer, rows in self._rows.items():
            if not observer.is_on():
                continue
            step = self._step(logits, history, masks, history.tokens if tokens is None else tokens)
            for number, request in rows:
                try:
                    with self._xp.quiet():
                        view = View(step, number, request, observer)
                        if view.position >= 0:  # or the engine is still reading the prompt
                            observer.see(view)
                except Exception as error:
                    if not request.has_failed:
                        warn(f"Records of the request {request.name} are lost: {error!r:.300}")
                    request.has_failed = True


@dataclasses.dataclass
class _Step:
    xp: Ops
    make_plan: MakePlan
    masked: list[int]
    logits: Array
    history: History
    masks: Masks | None
    tokens: Array

    @functools.cached_property
    def columns(self) -> Array:
        """The history's fields for each row, on the host. This waits for a device."""
        return np.array([getattr(self.history, name).tolist() for name in PER_ROW], np.int64)

    def tokens_of(self, number: int) -> tuple[list[int], list[int]]:
        slot, start, prompt_end, end, _, _ = self.columns[:, number].clip(0).tolist()
        tokens = self.tokens[slot, start:end].tolist()
        return tokens[: prompt_end - start], tokens[prompt_end - start :]

    def run(self, number: int, rows: Sequence[Row]) -> tuple[Array, Array]:
        """Copies of one row of the logits after each of `rows`' programs, and their draws."""
        xp, copies = self.xp, [number] * len(rows)
        values = self.logits[xp.upload(np.array(copies))]
        values = values if dtype_name(values) == "float64" else xp.astype(values, "float32")
        history = dataclasses.replace(
            self.history,
            max_length=[self.history.max_length[number]] * len(rows),
            **dict(zip(PER_ROW, self.columns[:, copies].copy(order="C"), strict=True)),
        )
        masks = None
        if self.masks and (count := sum(row.program.mask is not None for row in rows)):
            entry = int(self.masks.entries[self.masked.index(number)].item())
            masks = Masks(self.masks.table, np.full(count, entry))
        plan = self.make_plan(rows, values)
        values = plan.process(xp.writable(values), history, masks)
        return values, plan.draw(values, history)
