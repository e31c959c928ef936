"""`Stepper`: the requests of a batch by slot, and a step over any of them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from samplers import backends
from samplers.arrays import Array, Ops, ops_for
from samplers.backends.interface import RUN, VACANT, Entry, Masks
from samplers.backends.randomness import key_of
from samplers.backends.rows import Rows
from samplers.backends.separate import SeparateRows
from samplers.backends.workspace import Workspace
from samplers.batch.compiling import Compiled, EndTokens, compile_untried
from samplers.batch.masks.masker import Masker
from samplers.batch.masks.table import MaskTable
from samplers.batch.masks.tracks import Constraint
from samplers.batch.observers import Watch, Watched, new_name
from samplers.batch.segments import SegmentedRunner
from samplers.errors import SamplerError, quote
from samplers.reading import ChainLike
from samplers.vocabulary import Vocabulary
from samplers.vocabulary.token_index import check_tokenizer


class Stepper:
    """Runs steps over requests by slot. Adding or removing a request changes only its slot."""

    def __init__(self, tokenizer: Any, backend: str | None) -> None:
        if tokenizer is not None:
            check_tokenizer(tokenizer)
        backend = backends.chosen_name(backend)
        self._tokenizer, self._workspace = tokenizer, Workspace()
        self.compiled: dict[int, Compiled] = {}  # for each slot that has a request
        self._entries: dict[int, Entry] = {}
        self._changed: dict[int, Entry] = {}  # since the runner last heard
        self.masker, self._mask_table = Masker(), MaskTable()
        self._start = functools.partial(_start_runner, backend, self._workspace)
        self._watch = Watch(self._workspace, self._start)
        self._form: Any = None  # the shape, type, dtype and device of the last logits
        self.row_count = 0
        self._kind: Any = None  # the same but for their rows, which the runner is made for
        self._xp: Any = None
        self._runner: Any = None

    def add(
        self, slot: int, chain: ChainLike, seed: Any, end_tokens: EndTokens, name: str | None
    ) -> Compiled:
        """Put a request in a vacant slot."""
        if not isinstance(name, str | None):
            raise SamplerError(f"name must be text or None; got {quote(name)}.")
        compiled, key = compile_untried(chain, self._tokenizer, end_tokens), key_of(seed)
        program, watched = compiled.program, None
        constraint = Constraint(program.mask) if program.mask else None
        entry = Entry(program, key, self._workspace.draw_state.take_ring() if program.draw else 0)
        if program.taps:
            vocabulary = Vocabulary(self._tokenizer, compiled.end_tokens)
            watched = Watched(name or new_name(), compiled.chain, vocabulary, entry)
        self._assign(slot, entry, constraint, watched)
        self.compiled[slot] = compiled
        return compiled

    def clear(self, slot: int) -> None:
        """Make a slot vacant. Its rows then come back as they were."""
        ring = self._entries.get(slot, VACANT).ring
        self._assign(slot, VACANT, None, None)
        self.compiled.pop(slot, None)
        if ring:
            self._workspace.draw_state.free(ring)

    def prepare(self, logits: Array) -> Ops:
        """Get ready for a step on these logits, and return the array operations for them."""
        form: Any
        try:
            form = logits.shape, type(logits), logits.dtype, getattr(logits, "device", None)
        except AttributeError:
            form = ()  # refused below
        if form != self._form:
            logits = logits.like() if type(logits) is SeparateRows else logits
            is_known = form and len(form[0]) == 2 and (form[0][1], *form[1:]) == self._kind
            xp = self._xp if is_known else ops_for(logits)
            check_shape(logits)
            self._form, self.row_count = None, len(logits)
            if not self.row_count:
                return xp  # no backend need prepare for a step without rows
            if not is_known:
                self._kind, self._changed = None, dict(self._entries)
                self._xp, self._runner = xp, self._start(logits)
                self._kind = form[0][1], *form[1:]
            self._form = form
        if self._changed:
            self._runner.assign(self._changed)
            self._changed = {}
        return self._xp

    def run(self, task: int, logits: Array, rows: Rows) -> Array:
        """Run one step on logits that `prepare` has just seen. The result is that of a `Runner`."""
        is_separate = type(logits) is SeparateRows
        if is_separate and not self._reads_in_place(logits):
            self._gatherer.run(logits, lambda task, copy: self.run(task, copy, rows))
            return logits
        masks: Iterable[Masks] = ()
        if task & RUN:
            xp, on_host = self._xp, None
            # 1. Each grammar follows its output, and writes a mask on the host.
            if self.masker.constraints and (on_host := self.masker.masks_for(xp, rows)):
                self._workspace.release()
                masks = (on_host,) if xp.on_host else self._mask_table.upload(xp, on_host)
            # 2. The observers that are on see copies of their rows.
            if self._watch.requests:
                self._watch.show(xp, logits, rows, on_host)
            logits = logits if is_separate else xp.writable(logits)
        # 3. The backend masks the rows, runs their programs and draws. Steps that it lacks go to
        # `array`, on copies of their rows.
        runner = self._runner
        return (runner if runner.segments else runner.whole).run(task, logits, rows, masks)

    def reserve(self, logits: Array) -> None:
        """Take now the working memory for any step on such logits."""
        xp = self.prepare(logits)
        if not len(logits):
            raise SamplerError("reserve needs logits with at least one row.")
        if not xp.on_host:
            self._workspace.release()
            self._runner.reserve()
            self._workspace.reserve(xp)

    def _reads_in_place(self, separate: SeparateRows) -> bool:
        needs_one_array = self._runner.segments or self._watch.requests
        is_able = self._runner.backend.takes_separate_rows and not needs_one_array
        return is_able and separate.addresses is not None

    @functools.cached_property
    def _gatherer(self) -> Any:
        from samplers.batch.gathering import Gatherer  # it imports torch

        return Gatherer()

    def _assign(
        self, slot: int, entry: Entry, constraint: Constraint | None, watched: Watched | None
    ) -> None:
        self.masker.assign(slot, constraint)
        self._watch.assign(slot, watched)
        self._changed[slot] = self._entries[slot] = entry


def _start_runner(backend: str | None, workspace: Workspace, logits: Array) -> SegmentedRunner:
    xp = ops_for(logits)
    return SegmentedRunner(backends.choose(backend, xp, logits), xp, logits, workspace)


def check_shape(logits: Array) -> None:
    if logits.ndim != 2 or (len(logits) and not logits.shape[1]):
        raise SamplerError(
            f"logits must have the shape [batch, vocab], with at least one token; got "
            f"{list(logits.shape)}. For a single row, pass logits[None]."
        )
