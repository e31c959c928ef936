"""Collects the masks of a step's constrained rows."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from samplers.arrays import Ops
from samplers.backends.interface import Masks, with_room
from samplers.backends.rows import Rows
from samplers.batch.masks.outputs import Change, DeviceOutputs, change_to, outputs_on_host
from samplers.batch.masks.tracks import Constraint, Track, warn_of_ending
from samplers.errors import SamplerError, quote, raise_if_out_of_memory
from samplers.history import ARRAYS, FullHistory
from samplers.primitives import Follower


class Masker:
    """The constraints of a batch, by slot. A row without one costs nothing here."""

    def __init__(self) -> None:
        self.constraints: dict[int, Constraint] = {}
        self._is_constrained = np.zeros(0, bool)
        self._last: tuple[bytes, _Tracks] | None = None  # the slots of the last step, in order

    def assign(self, slot: int, constraint: Constraint | None) -> None:
        self._is_constrained = with_room(self._is_constrained, slot + 1)
        if constraint or slot in self.constraints:
            self._last, self._is_constrained[slot] = None, False
            self.constraints.pop(slot, None)
        if constraint:
            self.constraints[slot], self._is_constrained[slot] = constraint, True

    def forced(self, slot: int, output: Any) -> list[int]:
        """Return the tokens that the slot's grammar, if it has one, forces after `output`."""
        if self._last:
            self._last[1].forget_outputs()
        return self.constraints[slot].forced(output) if slot in self.constraints else []

    def masks_for(self, xp: Ops, rows: Rows) -> Masks | None:
        """Return the masks of a step's constrained rows, on the host, if it has such rows."""
        if not self._is_constrained[rows.requests].any():
            return None
        slots = rows.with_host_slots().slots
        # Taken by slot, so that another order of the rows leaves the tracks where they are.
        numbers = np.flatnonzero(self._is_constrained[slots])
        numbers = numbers[slots[numbers].argsort(kind="stable")]
        own = slots[numbers].astype(np.int64)
        last, self._last = self._last, None  # a step that fails leaves nothing to be trusted
        if last is None or last[0] != own.tobytes():
            last = own.tobytes(), _Tracks([self.constraints[slot] for slot in own.tolist()])
        tracks = last[1]
        outputs = [None] if rows.outputs is None else list(map(rows.outputs.get, own.tolist()))
        if any(output is None for output in outputs):
            tracks.follow_history(xp, rows.history(xp), numbers)
        else:
            tracks.follow(outputs, rows.drafts and [rows.drafts[row] for row in numbers.tolist()])
        self._last = last
        return Masks(tracks.fill(), tracks.entries, numbers, tracks.end_tokens)


class _Tracks:
    """A track and a mask for each of some rows, given the constraint of each."""

    def __init__(self, constraints: Sequence[Constraint]) -> None:
        self._tracks: list[Track] = []
        rows_had: collections.Counter[Constraint] = collections.Counter()
        for constraint in constraints:
            self._tracks.append(constraint.track(rows_had[constraint]))
            rows_had[constraint] += 1
        self._groups: dict[tuple[type[Follower], int], list[int]] = {}
        for place, track in enumerate(self._tracks):
            self._groups.setdefault((type(track.follower), track.follower.words), []).append(place)
        width = max(words for _, words in self._groups)
        self._masks = np.zeros((len(constraints), width), np.int32)
        self.entries = np.arange(len(constraints))
        self.end_tokens = np.array([constraint.mask.end_token for constraint in constraints])
        self._on_device: DeviceOutputs | None = None

    def follow(self, outputs: Sequence[Any], drafts: Sequence[Any] | None) -> None:
        """Follow outputs that the host knows, so that nothing waits for a device."""
        self.forget_outputs()
        for place, (output, track) in enumerate(zip(outputs, self._tracks, strict=True)):
            drafted = drafts and drafts[place]
            output = np.concatenate([output, drafted]) if drafted else output
            if track.change(*change_to(output, track.seen)) and not drafted:
                warn_of_ending(
                    "left_grammar",
                    "its output holds a token that its grammar does not allow there.",
                )

    def follow_history(self, xp: Ops, history: FullHistory, rows: Any) -> None:
        """Follow an engine's tokens. One that strays draws no warning: it may be a draft."""
        seen = [track.seen for track in self._tracks]
        changes: Iterable[Change]
        if xp.on_host or history.is_numpy(ARRAYS):
            self.forget_outputs()
            changes = map(change_to, outputs_on_host(history, rows.tolist()), seen)
        else:
            if self._on_device is None or self._on_device.xp is not xp:
                self._on_device = DeviceOutputs(xp)
            changes = self._on_device.changes(history.select(rows, xp.upload(rows)).on(xp), seen)
        for track, change in zip(self._tracks, changes, strict=True):
            track.change(*change)

    def forget_outputs(self) -> None:
        """Drop the device's copy of what the tracks have seen, which is out of date."""
        self._on_device = None

    def fill(self) -> Any:
        """Return the masks, a row for each track."""
        for (kind, words), places in self._groups.items():
            self._fill(kind, words, places)
        return self._masks

    def _fill(self, kind: type[Follower], words: int, places: list[int]) -> None:
        masks, tracks = self._masks, self._tracks
        going = [place for place in places if tracks[place].is_going]
        is_whole = masks.shape == (len(going), words)
        part = masks if is_whole else np.zeros((len(going), words), np.int32)
        faults = _fill(kind, [tracks[place].follower for place in going], part) if going else {}
        if not is_whole:
            masks[places] = 0
            masks[going, :words] = part
        for number, fault in faults.items():
            masks[going[number]] = 0
            tracks[going[number]].fail(fault)


def _fill(kind: type[Follower], followers: list[Follower], masks: Any) -> dict[int, Exception]:
    """Fill the masks and return the faults by row. If all fail together, each is tried alone."""
    try:
        faults = dict(kind.fill(followers, masks) or {})
        if strays := faults.keys() - range(len(followers)):
            raise SamplerError(f"fill reported faults for rows that it lacks: {quote(strays)}.")
    except Exception as error:
        raise_if_out_of_memory(error)
        if len(followers) == 1:
            return {0: error}
        alone = (_fill(kind, [one], masks[row : row + 1]) for row, one in enumerate(followers))
        return {row: fault[0] for row, fault in enumerate(alone) if fault}
    unions = np.bitwise_or.reduce(masks, axis=1).tolist()  # twice as fast as `any`
    for row, union in enumerate(unions):
        if not union:
            faults.setdefault(row, SamplerError("it allows no token here, not even an end token."))
    return faults
