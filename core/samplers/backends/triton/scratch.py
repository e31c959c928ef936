"""Working memory on a device. It grows with the largest step, up to a bound, and is then reused."""

from __future__ import annotations

from typing import NamedTuple

import torch

from samplers.backends.triton import layout
from samplers.backends.triton.launcher import Pointer
from samplers.backends.workspace import KERNEL_BYTES

# The rest then holds 256 float32 rows of 152,000 tokens.
MARKS_BYTES = KERNEL_BYTES // 5
ARENA_BYTES = KERNEL_BYTES - MARKS_BYTES
_ALIGNMENT = 256


class Shape(NamedTuple):
    """What the scratch of one row depends on."""

    chunks: int
    is_half: bool
    room: int  # for a copy of its tokens. It is at least the row's width

    @property
    def width(self) -> int:
        return self.chunks * layout.CHUNK.value

    def parts(self) -> dict[str, tuple[int, torch.dtype]]:
        """Return the number and the type of a row's items in each part of the arena."""
        return {
            "copies": (self.room, torch.int64),
            "wide": (self.width * self.is_half, torch.float32),
            "peaks": (self.width // layout.SEGMENT.value, torch.float32),
            "sums": (self.chunks * layout.SUMS_SIZE.value, torch.float64),
            "tallies": ((1 + self.chunks) * layout.TALLY_SIZE.value, torch.float32),
            "states": (layout.STATE_SIZE.value, torch.float32),
        }


class Buffers(NamedTuple):
    """The scratch of `rows` rows."""

    rows: int
    copies: Pointer
    wide: Pointer
    peaks: Pointer
    sums: Pointer
    tallies: Pointer
    states: Pointer
    packed: Pointer  # this and `work` lie where `copies` does, which only `edit` uses
    work: Pointer
    marks: Pointer  # all zero between steps, so it has memory of its own


class Scratch:
    """Working memory on a device.

    Steps that share it must follow one another on the device.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._found: dict[tuple[Shape, int, bool], Buffers] = {}
        self._arena = self._marks = self._zeros(0)

    def buffers(self, shape: Shape, rows: int, uses_marks: bool) -> Buffers:
        """Return scratch for `rows` rows, or for as many as the bound allows."""
        key = shape, rows, uses_marks
        if (found := self._found.get(key)) is None:
            found = self._lay_out(shape, rows, uses_marks)
            self._found[key] = found
        return found

    def reserve(self) -> None:
        """Grow to the bound."""
        self._grow(ARENA_BYTES, MARKS_BYTES)

    def clean(self) -> None:
        """Restore the marks, which half a step may have left behind."""
        self._marks.zero_()

    def _lay_out(self, shape: Shape, rows: int, uses_marks: bool) -> Buffers:
        parts = shape.parts()
        row_bytes, slack = sum(n * dtype.itemsize for n, dtype in parts.values()), 8 * _ALIGNMENT
        most = (ARENA_BYTES - slack) // row_bytes
        most = min(most, MARKS_BYTES // (4 * shape.width)) if uses_marks else most
        rows = max(min(rows, most), 1)
        self._grow(rows * row_bytes + slack, uses_marks * rows * 4 * shape.width or _ALIGNMENT)
        views, start = {}, 0
        for name, (count, dtype) in parts.items():
            size = rows * count * dtype.itemsize
            views[name] = self._arena[start : start + (size or _ALIGNMENT)].view(dtype)
            start += size + -size % _ALIGNMENT
        lists = views["copies"].view(torch.float32)[: 2 * rows * shape.width]
        views["packed"], views["work"] = lists.chunk(2)
        views["marks"] = self._marks.view(torch.int32)
        return Buffers(rows, **{name: Pointer(view) for name, view in views.items()})

    def _grow(self, arena_bytes: int, marks_bytes: int) -> None:
        """Grow the buffers. The old memory is freed first, so that the two never count together."""
        if len(self._arena) < arena_bytes:
            self._found, self._arena = {}, self._zeros(0)
            self._arena = self._zeros(arena_bytes)
        if len(self._marks) < marks_bytes:
            self._found, self._marks = {}, self._zeros(0)
            self._marks = self._zeros(marks_bytes)

    def _zeros(self, size: int) -> torch.Tensor:
        with torch.inference_mode(False):
            return torch.zeros(size, dtype=torch.uint8, device=self.device)
