"""The host's side of a step: which kernels to launch, and with what."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from samplers.arrays import Array, Ops
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.cuts import keep_curvature
from samplers.backends.draw_state import Memory
from samplers.backends.interface import Masks, Program, Row, constrained
from samplers.backends.triton import bytecode, layout
from samplers.backends.triton.bracket import gather, tally
from samplers.backends.triton.edits import edit
from samplers.backends.triton.interpreter import cut
from samplers.backends.triton.masks import apply_mask
from samplers.backends.triton.scratch import scratch_on
from samplers.backends.triton.sums import scan
from samplers.backends.triton.writing import pick, write
from samplers.history import PER_ROW, History

# Left to itself, ptxas may spill registers in order to fit more programs at once.
# With fused multiply-adds, threads that each compute one pivot or sum may round it differently.
OPTIONS = {"num_warps": layout.WARPS, "maxnreg": 255, "enable_fp_fusion": False}
_NO_STAGE = 2**20  # past every program's last


class _Loaded(NamedTuple):
    words: torch.Tensor
    stages: list[bytecode.Stage]


class _Round(NamedTuple):
    """What any row needs in the stage with one number."""

    edits: bool
    brackets: bool
    writes: bool
    sorted_cut: tuple[Array, Arguments] | None  # some rows, and their `KeepCurvature`


_loaded: weakref.WeakKeyDictionary[Program, dict[Any, _Loaded]] = weakref.WeakKeyDictionary()


def launch(kernel: Any, grid: tuple[int, ...], *args: Any) -> None:
    kernel[grid](*args, **OPTIONS)


class TritonPlan:
    def __init__(self, xp: Ops, rows: Sequence[Row], logits: Array, memory: Memory) -> None:
        self._xp, self._device, self._is_half = xp, logits.device, logits.itemsize == 2
        self._rows, self._vocab = logits.shape
        self._chunks = -(-self._vocab // layout.CHUNK.value)
        # Held here because the jobs have their addresses.
        self._programs = {row.program: _load(row.program, xp, self._is_half) for row in rows}
        heads = {p: (one.words.data_ptr(), len(one.stages)) for p, one in self._programs.items()}
        jobs = [(*heads[program], *key, program.greedy, slot) for program, key, slot in rows]
        self._jobs = xp.upload(np.array(jobs, np.int64))
        depth = max(len(one.stages) for one in self._programs.values())
        self._rounds = [self._round(rows, number) for number in range(depth)]
        self._marks = any(stage.marks for one in self._programs.values() for stage in one.stages)
        self._constrained = xp.upload(np.array(found)) if (found := constrained(rows)) else None
        self._rings = memory.tables(xp)
        self._sent: tuple[bytes, Array] = b"", None

    def process(self, logits: Array, history: History, masks: Masks | None) -> Array:
        self._step(logits, history, masks, self._rounds, drawn=None)
        return logits

    def draw(self, logits: Array, history: History) -> Array:
        return self._draw(logits.detach(), history, None, [])

    def sample(self, logits: Array, history: History, masks: Masks | None) -> Array:
        return self._draw(logits, history, masks, self._rounds)

    def _draw(
        self, logits: Array, history: History, masks: Masks | None, rounds: list[_Round]
    ) -> Array:
        drawn = torch.empty(self._rows, dtype=torch.int64, device=self._device)
        self._step(logits, history, masks, rounds, drawn)
        return drawn

    def _step(
        self,
        logits: Array,
        history: History,
        masks: Masks | None,
        rounds: list[_Round],
        drawn: Array,
    ) -> None:
        if logits.stride(1) != 1 and self._vocab > 1:
            dense = logits.contiguous()
            self._step(dense, history, masks, rounds, drawn)
            if masks or rounds:
                logits.copy_(dense)
        elif masks or rounds or drawn is not None:
            with torch.cuda.device(self._device) if logits.is_cuda else contextlib.nullcontext():
                if masks:
                    self._mask(logits, masks)
                try:
                    self._launch_all(logits, history, rounds, drawn)
                except BaseException:
                    scratch_on(self._device).discard()  # half a step may leave marks behind
                    raise

    def _mask(self, logits: Array, masks: Masks) -> None:
        table, entries = map(self._xp.upload, masks)
        source = self._constrained, table, entries.int(), table.shape[1]
        launch(apply_mask, (len(entries),), logits, logits.stride(0), self._vocab, *source)

    def _launch_all(
        self, logits: Array, history: History, rounds: list[_Round], drawn: Array
    ) -> None:
        rows, chunks, scratch = self._rows, self._chunks, scratch_on(self._device)
        size = rows * chunks * layout.CHUNK.value
        wide = scratch.take("wide", size if self._is_half else 0)
        marks = scratch.take("marks", size if self._marks else 0, torch.int32)
        peaks = scratch.take("peaks", size // layout.SEGMENT.value)
        sums = scratch.take("sums", rows * chunks * layout.SUMS_SIZE.value, torch.float64)
        tallies = scratch.take("tallies", rows * (1 + chunks) * layout.TALLY_SIZE.value)
        states = scratch.take("states", rows * layout.STATE_SIZE.value)
        reads_tokens = any(one.edits for one in rounds)
        tokens, drafts, *columns = self._on_device(history, reads_tokens)
        head = logits, logits.stride(0), self._vocab, self._jobs
        shared = wide, peaks, sums, states, marks, *columns[2:]
        has_drawn = False
        for number, (edits, brackets, writes, sorted_cut) in enumerate(rounds):
            if edits:
                source = tokens, *tokens.stride(), *tokens.shape, drafts, len(history.drafts)
                launch(edit, (rows,), *head, number, wide, marks, *source, *columns)
            if writes:
                packed, work = scratch.take("packed", size), scratch.take("work", size)
                has_drawn = drawn is not None and number == len(rounds) - 1 and not sorted_cut
                launch(scan, (rows, chunks), *head, number, wide, peaks, sums)
                if brackets:
                    launch(tally, (rows, chunks), *head, number, wide, peaks, sums, tallies)
                    launch(gather, (rows, chunks), *head, number, wide, peaks, tallies, work)
                launch(cut, (rows,), *head, number, *shared, tallies, packed, work, *self._rings)
                launch(write, (rows, chunks), *head, number, *shared, *self._rings, int(has_drawn))
            if sorted_cut:
                values = wide[:size].view(rows, -1)[:, : self._vocab] if self._is_half else logits
                self._cut_by_sorting(values, *sorted_cut)
        if drawn is not None:
            if not has_drawn:
                launch(write, (rows, chunks), *head, _NO_STAGE, *shared, *self._rings, 1)
            launch(pick, (rows,), self._vocab, self._jobs, sums, drawn)

    def _on_device(self, history: History, reads_tokens: bool) -> list[Array]:
        """The tokens, drafts and per-row fields. Those on the host travel together, if changed."""
        fields = [history.tokens if reads_tokens else self._jobs]  # any array on the device will do
        fields += [getattr(history, name) for name in ("drafts", *PER_ROW)]
        hosted = {}
        for place, field in enumerate(fields):
            if getattr(field, "device", None) != self._device:
                if getattr(field, "is_cpu", True):
                    hosted[place] = np.asarray(field)
                else:
                    fields[place] = self._xp.upload(field)
        if hosted:
            table = np.concatenate([*hosted.values(), [0]], axis=None, dtype=np.int64)
            if (content := table.tobytes()) != self._sent[0]:
                self._sent = content, self._xp.upload(table)
            parts = self._sent[1].split([*(field.size for field in hosted.values()), 1])
            for (place, field), part in zip(hosted.items(), parts, strict=False):
                fields[place] = part.view(field.shape) if field.ndim > 1 else part
        return [fields[0], *(field.contiguous() for field in fields[1:])]

    def _round(self, rows: Sequence[Row], number: int) -> _Round:
        programs = self._programs.items()
        stages = {p: one.stages[number] for p, one in programs if number < len(one.stages)}
        cuts = {p: stage.sorted_cut for p, stage in stages.items() if stage.sorted_cut}
        sorted_cut = None
        if cuts:
            steps = {n: cuts[row.program] for n, row in enumerate(rows) if row.program in cuts}
            chosen = self._xp.upload(np.array(list(steps)))
            sorted_cut = chosen, Arguments(self._xp, list(steps.values()), occurrence=0)
        needs = ((bool(stage.edits), stage.brackets, stage.writes) for stage in stages.values())
        edits, brackets, writes = map(any, zip(*needs, strict=True))
        return _Round(edits, brackets, writes, sorted_cut)

    def _cut_by_sorting(self, values: Array, chosen: Array, args: Arguments) -> None:
        x = values[chosen]
        has_live = self._xp.max(x) > -torch.inf
        values[chosen] = torch.where(has_live, keep_curvature(self._xp, x, args, None), x)


def _load(program: Program, xp: Ops, is_half: bool) -> _Loaded:
    copies = _loaded.setdefault(program, {})
    if (xp, is_half) not in copies:
        words, stages = bytecode.build(program.steps, is_half)
        copies.setdefault((xp, is_half), _Loaded(xp.upload(words), stages))
    return copies[xp, is_half]
