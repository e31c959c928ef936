"""The tokens of a `Batch`'s own requests, in blocks of one array."""

from __future__ import annotations

import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samplers.backends.interface import with_room
from samplers.backends.rows import DraftedRows, Slots, StoredRows
from samplers.backends.token_mirror import TokenMirror
from samplers.batch.blocks import Blocks
from samplers.errors import SamplerError, quote
from samplers.history import FullHistory

_SMALLEST_BLOCK = 256
_NO_DRAFTS = np.zeros(0, np.int64)
_CONSTANTS = {"slots": 0, "draft_starts": 0, "draft_ends": 0}


class TokenStore:
    """Each slot has a block of the array, and these places in it."""

    def __init__(self) -> None:
        self._blocks, self._tokens = Blocks(), np.zeros(0, np.int64)
        self._starts, self._prompt_ends, self._ends = np.zeros((3, 0), np.int64)
        self._limits = np.zeros(0, np.int64)  # where its block ends
        self._longest, self._mirror = 0, TokenMirror()
        self._stored: StoredRows  # the rows of the last step, which never go out of date
        self._make_views()

    def add(
        self, slot: int, prompt: array.array[int], output: array.array[int], reads_tokens: bool
    ) -> None:
        mirror = self._mirror
        if slot >= len(self._starts):
            mirror.sent, mirror.is_read = (
                with_room(a, slot + 1) for a in (mirror.sent, mirror.is_read)
            )
            for name in "_limits", "_ends", "_prompt_ends", "_starts":
                setattr(self, name, with_room(getattr(self, name), slot + 1))
            self._make_views()
        mirror.is_read[slot] = reads_tokens
        self._place(slot, prompt + output, len(prompt), len(prompt) + len(output))

    def remove(self, slot: int) -> None:
        start = self._start_of[slot]
        self._blocks.give_back(start, self._limit_of[slot] - start)

    def append(self, slot: int, tokens: array.array[int]) -> None:
        if self._end_of[slot] + len(tokens) > self._limit_of[slot]:
            self._move(slot, len(tokens))
        end, self._mirror.last = self._end_of[slot], None
        self._cells[end : end + len(tokens)] = tokens
        self._end_of[slot] = end + len(tokens)

    def append_each(self, slots: Slots, tokens: array.array[int]) -> None:
        """Append `tokens[i]` to the output in `slots[i]`. No slot may repeat."""
        ends, self._mirror.last = self._ends[slots], None
        if (is_full := ends == self._limits[slots]).any():
            for slot in slots[is_full].tolist():
                self._move(slot, 1)
            ends = self._ends[slots]
        self._tokens[ends] = tokens
        self._ends[slots] = ends + 1

    def output_length(self, slot: int) -> int:
        return self._end_of[slot] - self._prompt_end_of[slot]

    def rewind(self, slot: int, length: int) -> None:
        end, self._mirror.last = self._prompt_end_of[slot] + length, None
        self._sent_of[slot] = min(self._sent_of[slot], end)
        self._end_of[slot] = end

    def output(self, slot: int) -> Any:
        return self._outputs.get(slot)

    def rows(self, slots: Slots, drafts: Sequence[array.array[int]] | None) -> StoredRows:
        """Return the rows for these slots."""
        if drafts is not None:
            rows = DraftedRows(slots, self._by_slot, self._outputs, self._mirror)
            rows.drafts = drafts
            return rows
        if self._stored.slots is not slots:
            self._stored = StoredRows(slots, self._by_slot, self._outputs, self._mirror)
        return self._stored

    def _move(self, slot: int, more: int) -> None:
        """Give a slot a block with room for `more` tokens."""
        start, end, limit = self._start_of[slot], self._end_of[slot], self._limit_of[slot]
        prompt_length = self._prompt_end_of[slot] - start
        self._place(slot, self._cells[start:end], prompt_length, end - start + more)
        self._blocks.give_back(start, limit - start)

    def _place(self, slot: int, tokens: Any, prompt_length: int, room: int) -> None:
        size = max(1 << room.bit_length(), _SMALLEST_BLOCK)
        start, self._mirror.last = self._blocks.take(size), None
        if self._blocks.size > len(self._cells):
            longer = np.zeros(self._blocks.size, np.int64)
            longer[: len(self._tokens)] = self._tokens
            self._tokens = longer
            self._make_views()
        if size > self._longest:
            self._longest = self._by_slot.max_length = size
        self._cells[start : start + len(tokens)] = tokens
        self._start_of[slot] = self._sent_of[slot] = start
        self._prompt_end_of[slot] = start + prompt_length
        self._end_of[slot], self._limit_of[slot] = start + len(tokens), start + size

    def _make_views(self) -> None:
        """For a single entry, a `memoryview` is several times as fast as NumPy."""
        self._cells = _cells_of(self._tokens)
        self._start_of, self._end_of = _cells_of(self._starts), _cells_of(self._ends)
        self._prompt_end_of = _cells_of(self._prompt_ends)
        self._limit_of, self._sent_of = _cells_of(self._limits), _cells_of(self._mirror.sent)
        zeros = np.zeros_like(self._starts)
        self._by_slot = FullHistory(
            self._tokens[None],
            slots=zeros,
            starts=self._starts,
            prompt_ends=self._prompt_ends,
            ends=self._ends,
            drafts=_NO_DRAFTS,
            draft_starts=zeros,
            draft_ends=zeros,
            max_length=self._longest,
            constants=_CONSTANTS,
        )
        self._outputs = _Outputs(self._cells, self._prompt_end_of, self._end_of)
        self._stored = StoredRows(zeros, self._by_slot, self._outputs, self._mirror)


class _Outputs(NamedTuple):
    cells: Any
    prompt_ends: Any
    ends: Any

    def get(self, slot: int) -> Any:
        """Return a view of a slot's output, which holds until the next change."""
        return self.cells[self.prompt_ends[slot] : self.ends[slot]]


def _cells_of(values: Any) -> Any:
    return values.data.cast("B").cast("q") if len(values) else ()


def as_tokens(argument: str, tokens: Any) -> array.array[int]:
    try:
        if type(tokens) is not list:
            tokens = list(tokens.tolist() if hasattr(tokens, "tolist") else tokens)
        return array.array("q", tokens)
    except (TypeError, OverflowError):
        raise SamplerError(
            f"{argument} must be a flat sequence of token ids, such as [5, 7]; got {quote(tokens)}."
        ) from None
