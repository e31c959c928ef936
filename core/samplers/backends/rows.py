"""The rows of one step: the slot of each, and where its tokens lie.

There is a class for each form in which that is known, so that a step converts nothing unless a
backend asks for it.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from samplers.arrays import Array, Ops
from samplers.backends.token_mirror import TokenMirror
from samplers.errors import SamplerError
from samplers.history import FullHistory

Slots = NDArray[np.int64]

NOTES = 64  # words for each slot, in which a backend may note what it has found in the tokens


class Outputs(Protocol):
    """The outputs that the host knows without asking a device, as buffers of int64, by slot."""

    def get(self, slot: int, /) -> Any: ...


class Selection(NamedTuple):
    """Some rows of a step, as a step of their own."""

    places: Array  # their numbers, on the device. A number may repeat
    rows: Rows
    is_done: Array = None  # a column: whether an earlier selection had the row already


class Rows:
    """Rows whose slots the host knows, with an entry of the history for each."""

    slots: Any  # a NumPy array with an entry for each row, or None if only the device knows
    device_slots: Array = None  # the same, if it is on the logits' device already
    outputs: Outputs | None = None
    host_tokens: Any = None  # the history's tokens on the host, if the device has only some
    drafts: Sequence[Any] | None = None  # for each row, the tokens that follow those of `outputs`

    def __init__(self, slots: Slots, history: FullHistory) -> None:
        self.slots, self._history = slots, history

    @property
    def requests(self) -> Slots:
        """The slots that have a row, on the host. They may repeat."""
        return self.slots

    def history(self, xp: Ops) -> FullHistory:
        """Return the history with an entry for each row."""
        return self._history

    def longest(self, good_enough: float = math.inf) -> int:
        """Return a bound on any row's tokens. It may be loose, if it is at most `good_enough`."""
        bound = self._history.max_length
        return bound if type(bound) is int else int(bound.max())

    def with_host_slots(self) -> Rows:
        """Return these rows with `slots` known. That may wait for the device."""
        return self

    def select(self, xp: Ops, is_wanted: NDArray[np.bool_], most: int) -> Iterator[Selection]:
        """Yield the rows of the wanted slots, `most` at a time, without waiting for the device."""
        wanted = np.flatnonzero(is_wanted[self.slots])
        history = self.history(xp) if len(wanted) else None
        for start in range(0, len(wanted), most):
            assert history is not None
            numbers = wanted[start : start + most]
            places = xp.upload(numbers)
            yield Selection(places, Rows(self.slots[numbers], history.select(numbers, places)))


class StoredRows(Rows):
    """A batch's own rows. Their history has an entry for each slot, so a step copies nothing."""

    notes: Any = None  # `[slots, NOTES]`. A slot's are zeroed when it loses tokens

    def __init__(
        self, slots: Slots, by_slot: FullHistory, outputs: Outputs, mirror: TokenMirror
    ) -> None:
        self.slots, self.by_slot, self.outputs, self.mirror = slots, by_slot, outputs, mirror
        self.host_tokens = by_slot.tokens

    def history(self, xp: Ops) -> FullHistory:
        if xp.on_host:
            return self._on_host()
        mirror, key = self.mirror, None if self.drafts else (xp, self.slots.tobytes())
        if key is None or mirror.last is None or mirror.last[0] != key:
            mirror.last = key, *mirror.send(xp, self.by_slot, self.slots, self._on_host())
        _, history, self.device_slots = mirror.last
        return history

    def longest(self, good_enough: float = math.inf) -> int:
        stored = self.by_slot
        if stored.max_length <= good_enough:
            return stored.max_length
        return int((stored.ends[self.slots] - stored.starts[self.slots]).max())

    def _on_host(self) -> FullHistory:
        history = self.by_slot.select(self.slots)
        history.max_length = history.ends - history.starts
        return history


class DraftedRows(StoredRows):
    """A batch's own rows, each with drafts."""

    drafts: Sequence[Any]

    def flat_drafts(self) -> tuple[Slots, Slots]:
        """Return the drafts end to end, and the bounds between those of the rows."""
        bounds = np.cumsum([0, *map(len, self.drafts)])
        return np.frombuffer(b"".join(self.drafts), np.int64), bounds

    def longest(self, good_enough: float = math.inf) -> int:
        drafted = max(map(len, self.drafts))
        return super().longest(good_enough - drafted) + drafted

    def _on_host(self) -> FullHistory:
        history, (drafts, bounds) = super()._on_host(), self.flat_drafts()
        history.drafts, history.draft_starts, history.draft_ends = drafts, bounds[:-1], bounds[1:]
        history.max_length, history.constants = history.max_length + np.diff(bounds), {"slots": 0}
        return history


@dataclasses.dataclass(kw_only=True, eq=False)
class PackedRows(Rows):
    """The rows of an engine that has slots of its own, as its index arrays describe them.

    A request's rows are adjacent. The first was fed its last stored token, and each later one a
    draft. Build one for each step. The arrays are int32 or int64: `request_slots` and `max_lengths`
    are NumPy's, and the others are torch's, on the logits' device.
    """

    tokens: Array
    """`[slots, capacity]`: each request's prompt and then its output."""
    prompt_lengths: Array
    """`[slots]`."""
    device_slots: Array
    """`[rows]`: the slot of each row."""
    input_ids: Array
    """`[rows]`: the token that each row was fed."""
    positions: Array
    """`[rows]`: the position of that token in its sequence, from 0."""
    draft_counts: Array
    """`[rows]`: how many drafts precede each row, which is its place among its request's rows."""
    request_slots: NDArray[Any]
    """`[requests]`: the slots in the order of their rows."""
    max_lengths: NDArray[Any]
    """`[requests]` or more: a bound on each request's tokens, drafts included."""
    most_rows: int = 1
    """How many rows a request can have."""
    outputs: Mapping[int, Any] | None = None
    """The outputs that the host knows, by slot, as `array("q")`. A grammar then need not wait."""

    def __post_init__(self) -> None:
        rows, requests = self.positions.shape[0], len(self.request_slots)
        self._counts: Any = rows // max(requests, 1)
        if rows == requests:
            self.slots = self.request_slots
        elif rows == requests * self.most_rows:
            self.slots = self.request_slots.repeat(self.most_rows)
        else:
            self.slots = None

    def check(self, rows: int, slot_count: int) -> None:
        """Refuse what the host can see to be wrong, for so many rows of logits and slots."""
        for name in "device_slots", "input_ids", "positions", "draft_counts":
            array = getattr(self, name)
            if isinstance(array, np.ndarray) or array.shape != (rows,):
                raise SamplerError(
                    f"{name} must be a tensor with an entry for each of the {rows} rows of logits."
                )
        requests = len(self.request_slots)
        if not requests <= rows <= requests * self.most_rows:
            raise SamplerError(
                f"{requests} requests cannot have {rows} rows if most_rows is {self.most_rows}."
            )
        slot_count = min(slot_count, self.prompt_lengths.shape[0])
        if requests and self.request_slots.astype(np.uint64).max() >= slot_count:
            raise SamplerError(f"request_slots must be from 0 to {slot_count - 1}.")

    @property
    def requests(self) -> Slots:
        return self.request_slots

    def history(self, xp: Ops) -> FullHistory:
        bounds = self.max_lengths[: len(self.request_slots)].repeat(self._counts)
        return self._history_of(xp, xp.arange(len(self.positions)), bounds)

    def longest(self, good_enough: float = math.inf) -> int:
        loose = self.tokens.shape[1] + self.most_rows
        return loose if loose <= good_enough else int(self.max_lengths.max())

    def columns(self) -> list[Array]:
        """Return the input ids, slots, prompt lengths, positions and draft counts, each dense."""
        given = self.input_ids, self.device_slots, self.prompt_lengths, self.positions
        return [array.contiguous() for array in (*given, self.draft_counts)]

    def with_host_slots(self) -> Rows:
        if self.slots is None:
            slots = self.device_slots.tolist()
            if set(slots) != set(self.request_slots.tolist()):
                raise SamplerError("device_slots and request_slots must name the same slots.")
            self.slots = np.array(slots, np.int64)
            self._counts = np.bincount(self.slots)[self.request_slots]
        return self

    def select(self, xp: Ops, is_wanted: NDArray[np.bool_], most: int) -> Iterator[Selection]:
        if self.slots is not None:
            yield from super().select(xp, is_wanted, most)
            return
        # Only the device knows how many rows a request has, so each is taken to have the most,
        # with its last row repeated as often as needed.
        wanted = np.flatnonzero(is_wanted[self.request_slots])
        width = min(self.most_rows, len(self.positions) - len(self.request_slots) + 1)
        owners = xp.cumsum(xp.astype(self.draft_counts == 0, "int64")) - 1 if len(wanted) else None
        at_once = max(most // width, 1)
        for start in range(0, len(wanted), at_once):
            requests = wanted[start : start + at_once]
            on_device = xp.upload(requests)
            firsts = xp.searchsorted(owners, on_device)[:, None]
            lasts = xp.searchsorted(owners, on_device + 1)[:, None] - 1
            for first in range(0, width, most):
                count = min(most, width - first)
                places = xp.minimum(firsts + first + xp.arange(count), lasts).reshape(-1)
                history = self._history_of(xp, places, self.max_lengths[requests].repeat(count))
                rows = Rows(self.request_slots[requests].repeat(count), history)
                yield Selection(places, rows, firsts + first > lasts if first else None)

    def _history_of(self, xp: Ops, places: Array, bounds: Any) -> FullHistory:
        slots, drafted = self.device_slots[places], self.draft_counts[places]
        return FullHistory(
            self.tokens,
            slots=slots,
            starts=xp.zeros(len(places), "int64"),
            prompt_ends=self.prompt_lengths[xp.clip(slots, 0, len(self.prompt_lengths) - 1)],
            ends=self.positions[places] + 1 - drafted,
            drafts=self.input_ids,
            draft_starts=places + 1 - drafted,
            draft_ends=places + 1,
            max_length=bounds.astype(np.int64),
        )
