"""The host's side of a step: it fills in one struct, and launches the kernel once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from samplers.arrays import Array, Ops, dtype_name
from samplers.backends.cuda import history
from samplers.backends.cuda.columns import Cargo, constant, fill, sequence
from samplers.backends.cuda.driver import Kernel, Launcher, kernel_for
from samplers.backends.cuda.launch import Launch
from samplers.backends.cuda.scratch import Plan, Scratch, Sizes
from samplers.backends.cuda.source import SHARED_TOKENS, TILE
from samplers.backends.cuda.table import Table
from samplers.backends.interface import DRAW, LOGPROB, RUN, Entry, Masks, with_room
from samplers.backends.rows import PackedRows, Rows, StoredRows
from samplers.backends.separate import SeparateRows
from samplers.backends.workspace import Workspace

_ALIGNMENT = 16  # bytes
_MASK_ONLY = 0  # a task
_CHEAP_HISTORY = 16384  # tokens for which a block can be given room without a closer look
_NO_SIZES = Sizes(0, 0, 0)
_NOT_FORCED = constant(-1)


class CudaRunner:
    def __init__(self, xp: Ops, logits: Array, workspace: Workspace) -> None:
        self._xp, self._draw_state = xp, workspace.draw_state
        self._vocab, self._itemsize = logits.shape[1], logits.itemsize
        self._variant = logits.device.index or 0, dtype_name(logits)
        if not isinstance(workspace.scratch, Scratch) or workspace.scratch.xp is not xp:
            workspace.scratch = Scratch(xp)
        self._scratch: Scratch = workspace.scratch
        self._launch = launch = Launch()
        self._table, self._cargo = Table(xp, launch), Cargo(xp, launch)
        self._launcher = Launcher(launch)
        self._rings = np.zeros(0, np.int64)  # by slot
        # Writing to a ctypes struct is slow, so these say what it holds already.
        self._layout: Any = None  # of the logits, but for their address
        self._given: Any = None  # the caller's history
        self._plan: Plan | None = None
        self._kernel: Kernel  # for that layout
        self._addresses, self._slots, self._masks = (
            launch.logits.addresses,
            launch.slots,
            launch.masks,
        )

    def assign(self, entries: Mapping[int, Entry]) -> None:
        self._rings, needs = with_room(self._rings, max(entries) + 1), self._table.needs
        for slot, entry in entries.items():
            self._rings[slot] = entry.ring
        self._table.assign(entries)
        if self._table.needs != needs:
            self._given = None

    def reserve(self) -> None:
        self._scratch.reserve()

    def run(self, task: int, logits: Array, rows: Rows, masks: Iterable[Masks]) -> Array:
        for part in masks:
            if part.is_last:
                return self._step(task, logits, rows, part)
            self._step(_MASK_ONLY, logits, rows, part)
        return self._step(task, logits, rows, None)

    def _step(self, task: int, logits: Array, rows: Rows, masks: Masks | None) -> Array:
        launch, count = self._launch, logits.shape[0]
        self._cargo.start()
        kernel = self._describe_logits(logits)
        self._describe_rows(rows)
        if masks is not None or self._masks.count:
            self._describe_masks(masks)
        self._cargo.load()
        new_numbers = self._describe_rings(rows, count) if self._table.needs.ring else None
        drawn: Any = None
        if task & DRAW:
            drawn = torch.empty(count, dtype=torch.int64, device=self._xp.device)
            launch.drawn = drawn.data_ptr()
        if task & LOGPROB:
            drawn = drawn, torch.empty(count, dtype=torch.float32, device=self._xp.device)
            launch.logprobs = drawn[1].data_ptr()
        sizes = self._scratch_sizes(rows) if task & RUN else _NO_SIZES
        if (plan := self._scratch.plan(kernel, count, sizes)) is not self._plan:
            launch.team_size, launch.scratch, self._plan = plan.team_size, plan.fields, plan
        launch.task, launch.rows = task, count

        kernel.launch(self._launcher, plan.teams, plan.team_size)

        self._table.forget_changes()
        if isinstance(rows, StoredRows) and launch.history.capacity:
            rows.mirror.mark_sent(rows.by_slot, rows.slots)
        if new_numbers is not None and task & RUN:
            self._keep_numbers(rows, new_numbers)
        return logits if drawn is None else drawn

    def _describe_logits(self, logits: Array) -> Kernel:
        """Tell the kernel where the rows lie, and return the variant of it that can read them."""
        if type(logits) is SeparateRows:
            return self._describe_separate(logits)
        address = logits.data_ptr()
        if (layout := (logits.stride(), logits.shape[0] > 1, address % _ALIGNMENT)) != self._layout:
            (row_stride, stride), has_several, low_bits = layout
            row_bytes, self._layout = row_stride * self._itemsize, None
            self._launch.logits = (
                sequence(0, row_bytes),
                stride,
                self._vocab,
                self._vocab,
                _NOT_FORCED,
            )
            self._kernel = self._kernel_for(stride, low_bits | row_bytes * has_several)
            self._layout = layout
        self._addresses.origin = address
        return self._kernel

    def _describe_separate(self, rows: SeparateRows) -> Kernel:
        places, self._layout = self._cargo.carry(rows.addresses), None
        forced = self._cargo.carry(np.where(rows.draws, rows.end_token, -1).astype(np.int32))
        self._launch.logits = places, 1, self._vocab, rows.known, forced
        return self._kernel_for(1, int(np.bitwise_or.reduce(rows.addresses)))

    def _kernel_for(self, stride: int, address_bits: int) -> Kernel:
        is_whole = (address_bits | self._vocab * self._itemsize) % _ALIGNMENT == 0
        return kernel_for(*self._variant, stride == 1 and is_whole)

    def _describe_rows(self, rows: Rows) -> None:
        launch, cargo = self._launch, self._cargo
        if isinstance(rows, PackedRows):
            self._given, launch.history = None, history.of_packed(rows)
            launch.slots = cargo.column(rows.device_slots)
            return
        fill(self._slots, cargo.carry(rows.slots.astype(np.int32)))
        if isinstance(rows, StoredRows):
            self._given, launch.history = None, history.of_stored(self._xp, rows, cargo)
        elif (given := rows.history(self._xp)) is not self._given:
            self._given, carried = None, len(cargo)
            launch.history = history.of_given(self._xp, given, self._table.needs.marks, cargo)
            self._given = given if len(cargo) == carried else None

    def _describe_masks(self, masks: Masks | None) -> None:
        if masks is None:
            self._launch.masks.count = 0
            return
        table = self._cargo.upload(masks.table)
        columns = map(self._cargo.column, (masks.rows, masks.entries, masks.end_tokens))
        self._launch.masks = table.data_ptr(), len(masks.rows), table.shape[1], *columns

    def _scratch_sizes(self, rows: Rows) -> Sizes:
        needs, width, tokens = self._table.needs, -(-self._vocab // TILE) * TILE, 0
        if needs.long_history and (longest := rows.longest(_CHEAP_HISTORY)) > SHARED_TOKENS:
            tokens = 1 << (longest - 1).bit_length()
        return Sizes(width * needs.marks, width * (needs.floats and self._itemsize == 2), tokens)

    def _describe_rings(self, rows: Rows, count: int) -> Array:
        """Return an array for the rows' new numbers, if the kernel cannot keep them itself.

        It cannot if a request has several rows, because one might then see what another has kept.
        """
        positions, numbers = self._draw_state.tables(self._xp)
        rings, new_numbers = self._rings[rows.requests], None
        rings = rings[rings > 0]
        if len(rings) and (count > len(rows.requests) or np.bincount(rings).max() > 1):
            new_numbers = self._xp.zeros((count, 1), "float32")
        address = 0 if new_numbers is None else new_numbers.data_ptr()
        self._launch.rings = positions.data_ptr(), numbers.data_ptr(), address
        return new_numbers

    def _keep_numbers(self, rows: Rows, numbers: Array) -> None:
        xp = self._xp
        for places, own, _ in rows.select(xp, self._rings > 0, len(numbers)):
            rings = xp.upload(self._rings[own.slots])
            self._draw_state.keep(xp, rings, own.history(xp), numbers[places])


def start_without_teams(xp: Ops, logits: Array, workspace: Workspace) -> CudaRunner:
    """Return a runner that gives each row one block, as a large batch does, for the self-check."""
    workspace.scratch = Scratch(xp, largest_team=1)
    return CudaRunner(xp, logits, workspace)
