"""Follows one output for any grammar engine: the marker, the end tokens, and going back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplers.primitives import Follower
from samplers_grammars.engines import Matcher
from samplers_grammars.marker import OVERSHOT, Marker
from samplers_grammars.tokens import Tokens


class Course(NamedTuple):
    """What all the followers of one rule share."""

    new_matcher: Callable[[], Matcher]
    tokens: Tokens
    end_tokens: frozenset[int]
    marker: Marker | None


class GrammarFollower(Follower):
    """An output is the tokens up to the marker, those that the matcher took, and a stray rest."""

    def __init__(self, course: Course) -> None:
        self.words, self._course, self._matcher = course.tokens.words, course, course.new_matcher()
        self._has_own_ends = course.marker is not None or course.end_tokens != {course.tokens.end}
        self._progress = [0]  # towards the marker, after each number of tokens
        self._taken: list[int] = []
        self._stray: int | None = None  # the first token of the rest

    def follow(self, kept: int, tokens: list[int]) -> bool:
        followed = len(self._progress) - 1 + len(self._taken)
        if kept < followed:
            self._go_back(kept)
        if kept <= followed:
            self._advance(tokens)
        return self._stray is None or self._stray in self._course.end_tokens

    @classmethod
    def fill(cls, followers: Sequence[Any], masks: NDArray[np.int32]) -> Mapping[int, Exception]:
        engines: dict[type[Matcher], dict[int, Matcher]] = {}
        for row, follower in enumerate(followers):
            if follower._stray is not None:  # it has ended, and the engine goes on regardless
                masks[row] = follower._ended
            elif follower._course.marker and follower._is_waiting():
                masks[row] = follower._course.marker.mask(follower._progress[-1])
            else:
                engines.setdefault(type(follower._matcher), {})[row] = follower._matcher
        faults: dict[int, Exception] = {}
        for engine, matchers in engines.items():
            faults |= engine.fill(matchers, masks)
        octets = masks.data.cast("B")
        for row, follower in enumerate(followers):
            if follower._has_own_ends:
                follower._set_end_tokens(octets, 4 * row * follower.words)
        return faults

    def forced(self) -> list[int]:
        tokens = [] if self._stray is not None or self._is_waiting() else self._matcher.forced()
        return tokens[: self._count_plain(tokens)]

    @functools.cached_property
    def _ended(self) -> NDArray[np.int32]:
        """Only the grammar engine's end token, which then gives way to the request's."""
        is_end = np.arange(32 * self.words) == self._course.tokens.end
        return np.packbits(is_end, bitorder="little").view("<i4")

    def _is_waiting(self) -> bool:
        marker = self._course.marker
        return marker is not None and self._progress[-1] < marker.length

    def _go_back(self, kept: int) -> None:
        del self._progress[kept + 1 :]
        if count := len(self._taken) - (kept + 1 - len(self._progress)):
            del self._taken[-count:]
            if not self._matcher.back(count):
                self._matcher = self._course.new_matcher()
                self._matcher.advance(self._taken)

    def _advance(self, tokens: list[int]) -> None:
        at, plain, marker = 0, self._count_plain(tokens), self._course.marker
        while marker and at < plain and self._is_waiting():
            progress = marker.progress_after(self._progress[-1], tokens[at])
            if progress == OVERSHOT:
                plain = at
            else:
                self._progress.append(progress)
                at += 1
        if at < plain:
            count = self._matcher.advance(tokens[at:plain])
            self._taken += tokens[at : at + count]
            at += count
        self._stray = tokens[at] if at < len(tokens) else None

    def _count_plain(self, tokens: list[int]) -> int:
        """How many tokens come before the first end token, or id outside the vocabulary."""
        size, end_tokens = self._course.tokens.size, self._course.end_tokens
        for at, token in enumerate(tokens):
            if token in end_tokens or not 0 <= token < size:
                return at
        return len(tokens)

    def _set_end_tokens(self, octets: Any, first: int) -> None:
        """A grammar engine knows one end token, which need not be among the request's."""
        own, is_complete = self._course.tokens.end, 0
        if self._stray is not None or not self._is_waiting():
            is_complete = octets[first + own // 8] >> own % 8 & 1
            octets[first + own // 8] &= ~(1 << own % 8)
        for token in self._course.end_tokens:
            place, bit = first + token // 8, token % 8
            octets[place] = octets[place] & ~(1 << bit) | is_complete << bit
