"""The tokens of a `Batch`'s own requests, in blocks of one array.

A call may fail at any line, for want of memory or by Ctrl-C. So each method does all that can fail
first, and then makes its change in one last statement.
"""

from __future__ import annotations

import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samplers.backends.rows import NOTES, DraftedRows, Slots, StoredRows
from samplers.backends.token_mirror import TokenMirror
from samplers.batch.blocks import Blocks
from samplers.errors import SamplerError, quote
from samplers.history import FullHistory

_SMALLEST_BLOCK = 256
_NO_DRAFTS = np.zeros(0, np.int64)
_CONSTANTS = {"slots": 0, "draft_starts": 0, "draft_ends": 0}
_PLACES = 5  # for each slot


class _Arrays:
    """The tokens, each slot's places among them, and views of both."""

    def __init__(self, tokens: Any, places: Any, is_read: Any, longest: int) -> None:
        self.tokens, self.places, self.is_read = tokens, places, is_read
        # A limit is the end of a slot's block. `sent` is the mirror's.
        starts, prompt_ends, self.ends, self.limits, self.sent = places
        # For a single entry, a `memoryview` is several times as fast as NumPy.
        self.cells, self.start_of, self.prompt_end_of = map(_cells_of, (tokens, *places[:2]))
        self.end_of, self.limit_of, self.sent_of = map(_cells_of, places[2:])
        self.outputs = _Outputs(self.cells, self.prompt_end_of, self.end_of)
        zeros = np.zeros_like(starts)
        self.by_slot = FullHistory(
            tokens[None],
            slots=zeros,
            starts=starts,
            prompt_ends=prompt_ends,
            ends=self.ends,
            drafts=_NO_DRAFTS,
            draft_starts=zeros,
            draft_ends=zeros,
            max_length=longest,
            constants=_CONSTANTS,
        )
        self.notes = np.zeros((len(is_read), NOTES), np.int64)
        self.last_rows: StoredRows | None = None


class TokenStore:
    """Gives each slot a block of one array, and moves it to a larger block when that is full."""

    def __init__(self) -> None:
        self._blocks, self._mirror = Blocks(), TokenMirror()
        self._arrays = _Arrays(_NO_DRAFTS, np.zeros((_PLACES, 0), np.int64), np.zeros(0, bool), 0)

    def add(
        self, slot: int, prompt: array.array[int], output: array.array[int], reads_tokens: bool
    ) -> None:
        if slot >= len(self._arrays.is_read):
            self._grow(len(self._arrays.tokens), 2 * slot + 1)
        self._arrays.is_read[slot], self._arrays.notes[slot] = reads_tokens, 0
        self._place(slot, prompt + output, len(prompt), len(prompt) + len(output))

    def remove(self, slot: int) -> None:
        start = self._arrays.start_of[slot]
        self._blocks.give_back(start, self._arrays.limit_of[slot] - start)

    def append(self, slot: int, tokens: array.array[int]) -> None:
        if self._arrays.end_of[slot] + len(tokens) > self._arrays.limit_of[slot]:
            self._move(slot, len(tokens))
        arrays, self._mirror.last = self._arrays, None
        end = arrays.end_of[slot]
        arrays.cells[end : end + len(tokens)] = tokens
        arrays.end_of[slot] = end + len(tokens)

    def append_each(self, slots: Slots, tokens: array.array[int]) -> None:
        """Append `tokens[i]` to the output in `slots[i]`. No slot may repeat."""
        ends, self._mirror.last = self._arrays.ends[slots], None
        if (is_full := ends == self._arrays.limits[slots]).any():
            for slot in slots[is_full].tolist():
                self._move(slot, 1)
            ends = self._arrays.ends[slots]
        self._arrays.tokens[ends] = tokens
        self._arrays.ends[slots] = ends + 1

    def output_length(self, slot: int) -> int:
        return self._arrays.end_of[slot] - self._arrays.prompt_end_of[slot]

    def rewind(self, slot: int, length: int) -> None:
        arrays, self._mirror.last = self._arrays, None
        end = arrays.prompt_end_of[slot] + length
        arrays.notes[slot] = 0
        arrays.sent_of[slot] = min(arrays.sent_of[slot], end)
        arrays.end_of[slot] = end

    def output(self, slot: int) -> Any:
        return self._arrays.outputs.get(slot)

    def rows(self, slots: Slots, drafts: Sequence[array.array[int]] | None) -> StoredRows:
        """Return the rows for these slots."""
        arrays = self._arrays
        if drafts is not None:
            rows = DraftedRows(slots, arrays.by_slot, arrays.outputs, self._mirror)
            rows.drafts = drafts
            return rows
        if arrays.last_rows is None or arrays.last_rows.slots is not slots:
            stored = StoredRows(slots, arrays.by_slot, arrays.outputs, self._mirror)
            stored.notes, arrays.last_rows = arrays.notes, stored
        return arrays.last_rows

    def _move(self, slot: int, more: int) -> None:
        """Give a slot a block with room for `more` tokens."""
        start, prompt_end, end, limit, _ = self._arrays.places[:, slot].tolist()
        self._place(slot, self._arrays.cells[start:end], prompt_end - start, end - start + more)
        self._blocks.give_back(start, limit - start)

    def _place(self, slot: int, tokens: Any, prompt_length: int, room: int) -> None:
        size = max(1 << room.bit_length(), _SMALLEST_BLOCK)
        start = self._blocks.take(size, self._lengthen)
        arrays, self._mirror.last = self._arrays, None
        arrays.by_slot.max_length = max(arrays.by_slot.max_length, size)
        arrays.cells[start : start + len(tokens)] = tokens
        places = start, start + prompt_length, start + len(tokens), start + size, start
        arrays.places[:, slot] = places

    def _lengthen(self, token_count: int) -> None:
        self._grow(token_count, len(self._arrays.is_read))

    def _grow(self, token_count: int, slot_count: int) -> None:
        old, mirror = self._arrays, self._mirror
        places, is_read = _padded(old.places, slot_count), _padded(old.is_read, slot_count)
        new = _Arrays(_padded(old.tokens, token_count), places, is_read, old.by_slot.max_length)
        self._arrays, mirror.sent, mirror.is_read, mirror.last = new, new.sent, is_read, None


class _Outputs(NamedTuple):
    cells: Any
    prompt_ends: Any
    ends: Any

    def get(self, slot: int) -> Any:
        """Return a view of a slot's output, which holds until the next change."""
        return self.cells[self.prompt_ends[slot] : self.ends[slot]]


def _padded(values: Any, length: int) -> Any:
    """Return `values`, or a copy that zeros make `length` long in its last axis."""
    if values.shape[-1] >= length:
        return values
    longer = np.zeros((*values.shape[:-1], length), values.dtype)
    longer[..., : values.shape[-1]] = values
    return longer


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
