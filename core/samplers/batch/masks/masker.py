"""Keeps the followers of a batch's constrained rows in step, and collects their masks."""

from __future__ import annotations

import array
import collections
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from samplers.arrays import Ops
from samplers.backends.interface import Masks
from samplers.batch.masks.outputs import Change, DeviceOutputs, change_to, outputs_on_host
from samplers.batch.masks.table import MaskTable
from samplers.errors import SamplerError, quote, warn
from samplers.history import PER_ROW, History
from samplers.primitives import Follower, Mask


class Track:
    """A follower, and the output that it has been given."""

    __slots__ = ("_failed_at", "_mask", "follower", "is_going", "seen")

    def __init__(self, mask: Mask) -> None:
        self._mask, self.follower, self.seen = mask, mask.start(), array.array("q")
        self.is_going = True
        self._failed_at: int | None = None  # the length of the output at that time

    def change(self, kept: int, tokens: list[int]) -> bool:
        """Returns whether the output has just strayed from what the masks allowed."""
        del self.seen[kept:]
        self.seen.fromlist(tokens)
        was_going = self.is_going
        try:
            if self._failed_at is None:
                self.is_going = self.follower.follow(kept, tokens)
            elif kept < self._failed_at:  # a draft or a beam that has since been dropped
                self._failed_at, self.follower = None, self._mask.start()
                self.is_going = self.follower.follow(0, self.seen.tolist())
        except Exception as error:
            self.fail(error)
            return False
        return was_going and not self.is_going

    def fail(self, error: Exception) -> None:
        self.is_going, self._failed_at = False, len(self.seen)
        _warn(f"its grammar failed: {error!s:.300}")


class Constraint:
    """One request's tracks: a track for each row that it has had in a step."""

    def __init__(self, mask: Mask) -> None:
        self._mask, self._tracks = mask, [Track(mask)]
        follower = self._tracks[0].follower
        words = getattr(follower, "words", None)
        if not (isinstance(follower, Follower) and isinstance(words, Integral) and int(words) > 0):
            raise SamplerError(
                "Mask.start must return a Follower whose `words` is a positive integer; "
                f"got {quote(follower)}."
            )

    def track(self, number: int) -> Track:
        while len(self._tracks) <= number:
            self._tracks.append(Track(self._mask))
        return self._tracks[number]

    def forced(self, output: Any) -> list[int]:
        track = self._tracks[0]
        track.change(*change_to(output, track.seen))
        try:
            return track.follower.forced() if track.is_going else []
        except Exception as error:
            track.fail(error)
            return []


class Masker:
    """For the rows of one lineup. A row without a constraint costs nothing here."""

    def __init__(self, xp: Ops, constraints: Sequence[Constraint | None], table: MaskTable) -> None:
        self._xp, self._table = xp, table
        self._rows = [row for row, constraint in enumerate(constraints) if constraint]
        self._tracks: list[Track] = []
        rows_had: collections.Counter[Constraint] = collections.Counter()
        for constraint in filter(None, constraints):
            self._tracks.append(constraint.track(rows_had[constraint]))
            rows_had[constraint] += 1
        self._groups: dict[tuple[type[Follower], int], list[int]] = {}
        for place, track in enumerate(self._tracks):
            self._groups.setdefault((type(track.follower), track.follower.words), []).append(place)
        width = max(words for _, words in self._groups)
        self._masks = Masks(
            np.zeros((len(self._rows), width), np.int32), np.arange(len(self._rows))
        )
        self._on_device: DeviceOutputs | None = None

    def from_outputs(self, outputs: Sequence[Any], drafts: Sequence[Any] | None) -> Masks:
        """Given each row's output on the host, so that nothing waits for a device."""
        self.forget_outputs()
        for row, track in zip(self._rows, self._tracks, strict=True):
            drafted = drafts and drafts[row]
            output = np.concatenate([outputs[row], drafted]) if drafted else outputs[row]
            if track.change(*change_to(output, track.seen)) and not drafted:
                _warn("its output holds a token that its grammar does not allow there.")
        return self._collect()

    def from_history(self, history: History) -> Masks:
        """An output that strays draws no warning here: it may be a beam, or the engine's draft."""
        seen = [track.seen for track in self._tracks]
        changes: Iterable[Change]
        if self._xp.on_host or _is_numpy(history):
            self.forget_outputs()
            changes = map(change_to, outputs_on_host(history, self._rows), seen)
        else:
            self._on_device = self._on_device or DeviceOutputs(self._xp, self._rows)
            changes = self._on_device.changes(history, seen)
        for track, change in zip(self._tracks, changes, strict=True):
            track.change(*change)
        return self._collect()

    def forget_outputs(self) -> None:
        """The device's copy of what the tracks have seen is out of date."""
        self._on_device = None

    def _collect(self) -> Masks:
        for (kind, words), places in self._groups.items():
            self._fill(kind, words, places)
        return self._masks if self._xp.on_host else self._table.holding(self._xp, self._masks.table)

    def _fill(self, kind: type[Follower], words: int, places: list[int]) -> None:
        masks, tracks = self._masks.table, self._tracks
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
    """The faults by row. If the followers fail together, each is tried alone."""
    try:
        faults = dict(kind.fill(followers, masks) or {})
    except Exception as error:
        if len(followers) == 1:
            return {0: error}
        alone = (_fill(kind, [one], masks[row : row + 1]) for row, one in enumerate(followers))
        return {row: fault[0] for row, fault in enumerate(alone) if fault}
    unions = np.bitwise_or.reduce(masks, axis=1).tolist()  # twice as fast as `any`
    for row, union in enumerate(unions):
        if not union:
            faults.setdefault(row, SamplerError("it allows no token here, not even an end token."))
    return faults


def _is_numpy(history: History) -> bool:
    fields = (getattr(history, name) for name in ("tokens", "drafts", *PER_ROW))
    return all(isinstance(field, np.ndarray) for field in fields)


def _warn(reason: str) -> None:
    warn(f"A request is being ended, because {reason}")
