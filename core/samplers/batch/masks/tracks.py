"""Keeps a request's followers in step with its output."""

from __future__ import annotations

import array
from collections.abc import Callable
from numbers import Integral
from typing import Any

from samplers.batch.masks.outputs import change_to
from samplers.errors import EarlyEndWarning, SamplerError, quote, raise_if_out_of_memory, warn
from samplers.primitives import Follower, Mask

ending_listeners: set[Callable[[str], None]] = set()


class Track:
    """A follower, and the output that it has been given."""

    __slots__ = ("_failed_at", "_is_torn", "_mask", "follower", "is_going", "seen")

    def __init__(self, mask: Mask) -> None:
        self._mask, self.follower, self.seen = mask, start_follower(mask), array.array("q")
        self.is_going = True
        self._failed_at: int | None = None  # the length of the output at that time
        self._is_torn = False  # whether a change was interrupted, so that the follower may lag

    def change(self, kept: int, tokens: list[int]) -> bool:
        """Keep `kept` tokens and add `tokens`. Return whether that has just left the grammar."""
        was_going, was_torn, self._is_torn = self.is_going, self._is_torn, True
        del self.seen[kept:]
        self.seen.fromlist(tokens)
        try:
            # What failed may have been a draft or a beam that has since been dropped.
            if was_torn or (self._failed_at is not None and kept < self._failed_at):
                self._failed_at, self.follower = None, self._mask.start()
                self.is_going = self.follower.follow(0, self.seen.tolist())
            elif self._failed_at is None:
                self.is_going = self.follower.follow(kept, tokens)
        except Exception as error:
            self.fail(error)
        self._is_torn = False
        return was_going and not self.is_going and self._failed_at is None

    def fail(self, error: Exception) -> None:
        """End the request, unless memory ran out, after which the step may be repeated."""
        raise_if_out_of_memory(error)
        self.is_going, self._failed_at = False, len(self.seen)
        warn_of_ending("grammar_failed", f"its grammar failed: {error!s:.300}")


class Constraint:
    """One request's tracks: a track for each row that it has had in a step."""

    def __init__(self, mask: Mask) -> None:
        self.mask, self._tracks = mask, [Track(mask)]

    def track(self, number: int) -> Track:
        while len(self._tracks) <= number:
            self._tracks.append(Track(self.mask))
        return self._tracks[number]

    def forced(self, output: Any) -> list[int]:
        track = self._tracks[0]
        track.change(*change_to(output, track.seen))
        try:
            return track.follower.forced() if track.is_going else []
        except Exception as error:
            track.fail(error)
            return []


def start_follower(mask: Mask) -> Follower:
    """Return a new follower of the empty output, or refuse a mask that gives none."""
    follower = mask.start()
    words = getattr(follower, "words", None)
    if not (isinstance(follower, Follower) and isinstance(words, Integral) and int(words) > 0):
        raise SamplerError(
            "Mask.start must return a Follower whose `words` is a positive integer; "
            f"got {quote(follower)}."
        )
    return follower


def warn_of_ending(cause: str, reason: str) -> None:
    """Say that a request is being ended. `cause` is a fixed word, for a server's metrics."""
    for listener in ending_listeners:
        listener(cause)
    warn(f"A request is being ended, because {reason}", EarlyEndWarning)
