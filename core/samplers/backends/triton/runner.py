"""The host's side of a step: which kernels to launch, and with what."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
import triton

from samplers.arrays import Array, Ops
from samplers.backends import columns
from samplers.backends.interface import DRAW, LOGPROB, RUN, WRITE, Entry, Masks
from samplers.backends.rows import Rows
from samplers.backends.triton import launcher, layout
from samplers.backends.triton.bracket import gather, tally
from samplers.backends.triton.edits import edit
from samplers.backends.triton.history import Located, Locator
from samplers.backends.triton.interpreter import cut
from samplers.backends.triton.launcher import Pointer
from samplers.backends.triton.masks import apply_mask
from samplers.backends.triton.scratch import ARENA_BYTES, Buffers, Scratch, Shape
from samplers.backends.triton.sums import scan
from samplers.backends.triton.table import Round, Schedule, Table
from samplers.backends.triton.writing import pick, write
from samplers.backends.workspace import Workspace

KERNELS = apply_mask, edit, scan, tally, gather, cut, write, pick

_Launch = Callable[[Any, int, int, int, Sequence[int]], None]

_NO_STAGE = 2**20  # past every program's last
_DRAW_ONLY = Schedule([])


class TritonRunner:
    has_control = False  # for the self-check

    def __init__(self, xp: Ops, logits: Array, workspace: Workspace) -> None:
        self._xp, self._device, self._dtype = xp, logits.device, logits.dtype
        self._vocab, self._draw_state = logits.shape[1], workspace.draw_state
        chunks, is_half = -(-self._vocab // layout.CHUNK.value), logits.itemsize == 2
        self._shape = Shape(chunks, is_half, room=chunks * layout.CHUNK.value)
        if not isinstance(workspace.scratch, Scratch) or workspace.scratch.device != self._device:
            workspace.scratch = Scratch(self._device)
        self._scratch: Scratch = workspace.scratch
        self._table, self._locate = Table(xp, is_half), Locator(xp, self._device)
        self._rings: tuple[Pointer, ...] = ()
        self._is_interpreted = not isinstance(scan, triton.JITFunction)

    def assign(self, entries: Mapping[int, Entry]) -> None:
        self._table.assign(entries)

    def reserve(self) -> None:
        self._scratch.reserve()

    def run(self, task: int, logits: Array, rows: Rows, masks: Iterable[Masks]) -> Array:
        row_stride, stride = logits.stride()
        if stride != 1 and self._vocab > 1:
            dense = logits.detach().contiguous()
            result = self.run(task, dense, rows, masks)
            if task & WRITE:
                logits.copy_(dense)
            return result if task & DRAW else logits
        if logits.is_cuda and self._device.index != torch.cuda.current_device():
            with torch.cuda.device(self._device):
                return self.run(task, logits, rows, masks)
        count = logits.shape[0]
        # A lone row may keep the stride of a padded tensor, which would be another variant.
        head = Pointer(logits), row_stride if count > 1 else self._vocab, self._vocab
        launch, stream = self._launcher(is_aligned=not (head[0] | head[1] | head[2]) % 16)
        for part in masks:
            table, *fields = map(self._xp.upload, part[:4])
            arguments = *head, Pointer(table), table.shape[1], *map(columns.of_array, fields)
            launch(apply_mask, len(part.rows), 1, stream, arguments)
        schedule = self._table.schedule(rows.requests) if task & RUN else _DRAW_ONLY
        drawn = torch.empty(count, dtype=torch.int64, device=self._device) if task & DRAW else None
        logprobs = logits.new_empty(count, dtype=torch.float32) if task & LOGPROB else None
        if schedule.rounds or task & DRAW:
            located, shape = self._locate(rows, schedule.edits), self._shape_for(rows, schedule)
            # Scratch for the next power of two, so that it seldom has to grow.
            buffers = self._scratch.buffers(
                shape, 1 << (count - 1).bit_length(), schedule.uses_marks
            )
            step = _Step(
                launch, stream, head, located, shape, buffers, self._table, self._ring_tables()
            )
            at_once = -(-count // -(-count // buffers.rows))  # slices of nearly equal size
            try:
                for first in range(0, count, at_once):
                    size = min(at_once, count - first)
                    step.run(first, size, schedule.rounds, task, drawn, logprobs)
            except BaseException:
                self._scratch.clean()
                raise
        if logprobs is not None:
            return drawn, logprobs
        return logits if drawn is None else drawn

    def _launcher(self, is_aligned: bool) -> tuple[_Launch, int]:
        """Return what launches a kernel, and the current stream."""
        if self._is_interpreted:
            return launcher.interpret, 0
        device = self._device.index or 0
        stream = triton.runtime.driver.active.get_current_stream(device)
        return launcher.launcher_for(device, self._dtype, is_aligned), stream

    def _shape_for(self, rows: Rows, schedule: Schedule) -> Shape:
        """Return a row's scratch. A history that is longer than a row needs more."""
        shape = self._shape
        if schedule.edits and (longest := rows.longest(good_enough=shape.room)) > shape.room:
            return shape._replace(room=min(1 << (longest - 1).bit_length(), ARENA_BYTES // 16))
        return shape

    def _ring_tables(self) -> tuple[Pointer, ...]:
        tables = self._draw_state.tables(self._xp)
        if not self._rings or self._rings[0].tensor is not tables[0]:
            self._rings = tuple(map(Pointer, tables))
        return self._rings


class _Step:
    """The launches of one step."""

    def __init__(
        self,
        launch: _Launch,
        stream: int,
        logits: tuple[int, int, int],
        located: Located,
        shape: Shape,
        buffers: Buffers,
        table: Table,
        rings: tuple[Pointer, ...],
    ) -> None:
        self._launch, self._stream, self._logits, self._rings = launch, stream, logits, rings
        self._located, self._shape, self._buffers = located, shape, buffers
        self._slots = table.jobs, located.slots, table.size - 1

    def run(
        self, first: int, rows: int, rounds: list[Round], task: int, drawn: Array, logprobs: Array
    ) -> None:
        """Launch the kernels for `rows` rows from `first` on."""
        launch, stream, chunks = self._launch, self._stream, self._shape.chunks
        _, copies, wide, peaks, sums, tallies, states, packed, work, marks = self._buffers
        _, tokens, positions, _ = self._located
        shared = wide, peaks, sums, states, marks, *self._rings, *positions
        draws, manner = 0, 1 if logprobs is None else 2
        for number, (edits, brackets, writes) in enumerate(rounds):
            head = *self._logits, *self._slots, first, number
            if edits:
                history = copies, self._shape.room, *tokens, *positions
                launch(edit, rows, 1, stream, (*head, wide, marks, *history))
            if writes:
                draws = manner * (drawn is not None and number == len(rounds) - 1)
                stores = int(not draws or task & WRITE != 0)
                launch(scan, rows, chunks, stream, (*head, wide, peaks, sums))
                if brackets:
                    launch(tally, rows, chunks, stream, (*head, wide, peaks, sums, tallies))
                    launch(gather, rows, chunks, stream, (*head, wide, peaks, tallies, work))
                launch(cut, rows, 1, stream, (*head, *shared, tallies, packed, work))
                launch(write, rows, chunks, stream, (*head, *shared, draws, stores))
        if drawn is not None:
            if not draws:
                head = *self._logits, *self._slots, first, _NO_STAGE
                launch(write, rows, chunks, stream, (*head, *shared, manner, 0))
            vocab = self._logits[2]
            # A pointer that goes unused must still have the right type.
            results = Pointer(drawn), states if logprobs is None else Pointer(logprobs)
            launch(
                pick, rows, 1, stream, (vocab, *self._slots, first, sums, states, *results, task)
            )
