"""The tokens of a `Batch`'s own requests, in blocks of one array, and its copy on a device."""

from __future__ import annotations

import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samplers.arrays import Ops
from samplers.backends.interface import with_room
from samplers.backends.rows import Rows, Slots, StoredRows
from samplers.batch.blocks import Blocks
from samplers.errors import SamplerError, quote
from samplers.history import FullHistory

_SMALLEST_BLOCK = 256
_LONG_RUN = 1024  # new tokens of one request that go to a device in a copy of their own
_NO_DRAFTS = np.zeros(0, np.int64)
_CONSTANTS = {"slots": 0, "draft_starts": 0, "draft_ends": 0}


class TokenStore:
    """Each slot has a block of the array, and these places in it."""

    def __init__(self) -> None:
        self._blocks, self._tokens = Blocks(), np.zeros(0, np.int64)
        self._starts, self._prompt_ends, self._ends = np.zeros((3, 0), np.int64)
        self._limits = np.zeros(0, np.int64)  # where its block ends
        self._uploaded = np.zeros(0, np.int64)  # how far the device has its tokens
        self._reads_tokens = np.zeros(0, bool)  # if not, a device does not get them
        self._longest = 0
        self._mirror: tuple[Ops | None, Any] = None, None  # the array on a device
        self._last: tuple[Ops, bytes, Rows] | None = None  # for a device, until a token changes
        self._stored: StoredRows  # the same for the host, where it never goes out of date
        self._make_views()

    def add(
        self, slot: int, prompt: array.array[int], output: array.array[int], reads_tokens: bool
    ) -> None:
        if slot >= len(self._reads_tokens):
            for name in "_starts", "_prompt_ends", "_ends", "_limits", "_uploaded", "_reads_tokens":
                setattr(self, name, with_room(getattr(self, name), slot + 1))
            self._make_views()
        self._reads_tokens[slot] = reads_tokens
        self._place(slot, prompt + output, len(prompt), len(prompt) + len(output))

    def remove(self, slot: int) -> None:
        start = self._start_of[slot]
        self._blocks.give_back(start, self._limit_of[slot] - start)

    def append(self, slot: int, tokens: array.array[int]) -> None:
        if self._end_of[slot] + len(tokens) > self._limit_of[slot]:
            self._move(slot, len(tokens))
        end, self._last = self._end_of[slot], None
        self._cells[end : end + len(tokens)] = tokens
        self._end_of[slot] = end + len(tokens)

    def append_each(self, slots: Slots, tokens: array.array[int]) -> None:
        """Append `tokens[i]` to the output in `slots[i]`. No slot may repeat."""
        ends, self._last = self._ends[slots], None
        if (is_full := ends == self._limits[slots]).any():
            for slot in slots[is_full].tolist():
                self._move(slot, 1)
            ends = self._ends[slots]
        self._tokens[ends] = tokens
        self._ends[slots] = ends + 1

    def output_length(self, slot: int) -> int:
        return self._end_of[slot] - self._prompt_end_of[slot]

    def rewind(self, slot: int, length: int) -> None:
        end, self._last = self._prompt_end_of[slot] + length, None
        self._uploaded_of[slot] = min(self._uploaded_of[slot], end)
        self._end_of[slot] = end

    def output(self, slot: int) -> Any:
        return self._outputs.get(slot)

    def rows(self, xp: Ops, slots: Slots, drafts: Sequence[array.array[int]] | None) -> Rows:
        """Return the rows for these slots, with their tokens where `xp` can read them."""
        if drafts is None:
            if xp.on_host:
                if self._stored.slots is not slots:
                    self._stored = StoredRows(slots, self._by_slot, self._outputs)
                return self._stored
            if self._last and self._last[:2] == (xp, slots.tobytes()):
                return self._last[2]
        starts, ends = self._starts[slots], self._ends[slots]
        counts = np.fromiter(map(len, drafts), np.int64) if drafts else 0
        columns = [slots, 0 * slots, starts, self._prompt_ends[slots], ends]
        if drafts:
            draft_ends = np.cumsum(counts)
            columns += [draft_ends - counts, draft_ends, np.frombuffer(b"".join(drafts), np.int64)]
        tokens, table = self._tokens, np.concatenate(columns)
        if not xp.on_host:
            tokens, table = self._upload(xp, slots[self._reads_tokens[slots]], table)
        size = len(slots)
        fields = [table[at * size : (at + 1) * size] for at in range(7 if drafts else 5)]
        history = FullHistory(
            tokens[None],
            slots=fields[1],
            starts=fields[2],
            prompt_ends=fields[3],
            ends=fields[4],
            draft_starts=fields[5 if drafts else 1],
            draft_ends=fields[6 if drafts else 1],
            drafts=table[7 * size :],
            max_length=ends - starts + counts,
        )
        rows = Rows(slots, history)
        rows.outputs, rows.drafts, rows.host_tokens = self._outputs, drafts, self._tokens[None]
        if not xp.on_host:
            rows.device_slots = fields[0]
            self._last = None if drafts else (xp, slots.tobytes(), rows)
        return rows

    def _upload(self, xp: Ops, slots: Slots, table: Any) -> tuple[Any, Any]:
        """Return the tokens and `table` on the device. One copy takes it a usual step's news."""
        if not len(slots):
            sent = xp.upload(table)
            return sent[:0], sent
        mirror = self._mirror_on(xp)
        for slot in set(slots[self._ends[slots] - self._uploaded[slots] > _LONG_RUN].tolist()):
            run = slice(self._uploaded_of[slot], self._end_of[slot])
            mirror = xp.put(mirror, run, xp.upload(self._tokens[run]))
            self._mirror, self._uploaded_of[slot] = (xp, mirror), run.stop
        ends = self._ends[slots]
        lacking = ends - self._uploaded[slots]
        new = int(lacking.sum())
        places = np.arange(new) + np.repeat(ends - lacking.cumsum(), lacking)
        sent = xp.upload(np.concatenate([places, self._tokens[places], table]))
        if new:
            self._mirror = xp, xp.put(mirror, sent[:new], sent[new : 2 * new])
        self._uploaded[slots] = ends  # only now, so that a step that failed can be tried again
        return self._mirror[1], sent[2 * new :]

    def _mirror_on(self, xp: Ops) -> Any:
        owner, mirror = self._mirror
        if owner is not xp:
            self._mirror, self._uploaded[:] = (None, None), self._starts
            self._mirror = xp, xp.zeros(len(self._tokens), "int64")
        elif len(mirror) < len(self._tokens):
            longer = xp.zeros(len(self._tokens), "int64")
            self._mirror = xp, xp.put(longer, slice(len(mirror)), mirror)
        return self._mirror[1]

    def _move(self, slot: int, more: int) -> None:
        """Give a slot a block with room for `more` tokens."""
        start, end, limit = self._start_of[slot], self._end_of[slot], self._limit_of[slot]
        prompt_length = self._prompt_end_of[slot] - start
        self._place(slot, self._cells[start:end], prompt_length, end - start + more)
        self._blocks.give_back(start, limit - start)

    def _place(self, slot: int, tokens: Any, prompt_length: int, room: int) -> None:
        size = max(1 << room.bit_length(), _SMALLEST_BLOCK)
        start, self._last = self._blocks.take(size), None
        if self._blocks.size > len(self._cells):
            longer = np.zeros(self._blocks.size, np.int64)
            longer[: len(self._tokens)] = self._tokens
            self._tokens = longer
            self._make_views()
        if size > self._longest:
            self._longest = self._by_slot.max_length = size
        self._cells[start : start + len(tokens)] = tokens
        self._start_of[slot] = self._uploaded_of[slot] = start
        self._prompt_end_of[slot] = start + prompt_length
        self._end_of[slot], self._limit_of[slot] = start + len(tokens), start + size

    def _make_views(self) -> None:
        """For a single entry, a `memoryview` is several times as fast as NumPy."""
        self._cells = _cells_of(self._tokens)
        self._start_of, self._end_of = _cells_of(self._starts), _cells_of(self._ends)
        self._prompt_end_of = _cells_of(self._prompt_ends)
        self._limit_of, self._uploaded_of = _cells_of(self._limits), _cells_of(self._uploaded)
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
        self._stored = StoredRows(zeros, self._by_slot, self._outputs)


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
