"""Tracks one output under any grammar engine, with its marker, end tokens and rollback."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplers.primitives import Follower
from samplers_grammars import limits
from samplers_grammars.engines import Matcher
from samplers_grammars.gap import NOTHING, Gap
from samplers_grammars.marker import OVERSHOT, Marker
from samplers_grammars.tokens import TokenTable


class CompiledRule(NamedTuple):
    """What all the followers of one rule share."""

    new_matcher: Callable[[], Matcher]
    tokens: TokenTable
    end_tokens: frozenset[int]
    end_mask: NDArray[np.int32]
    marker: Marker | None


class GrammarFollower(Follower):
    """Tracks one output under a grammar, and computes its next mask.

    An output has three parts: the tokens up to the marker and the white space after it, those that
    the matcher accepted, and any that left the grammar.
    """

    def __init__(self, rule: CompiledRule) -> None:
        self.words, self._rule, self._matcher = rule.tokens.words, rule, rule.new_matcher()
        self._size, self._end_tokens = rule.tokens.size, rule.end_tokens
        self._has_own_ends = rule.marker is not None or rule.end_tokens != {rule.tokens.end}
        self._awaited = rule.marker  # None once it is complete
        self._progress = [0]  # towards the marker, after each number of tokens
        self._taken: list[int] = []
        self._stray: int | None = None  # the first token of the rest

    def follow(self, kept: int, tokens: list[int]) -> bool:
        followed = len(self._progress) - 1 + len(self._taken)
        if kept < followed:
            self._go_back(kept)
        if kept <= followed:
            plain = self._plain(tokens)
            count = self._wait(self._awaited, plain) if self._awaited else self._take(plain)
            self._stray = tokens[count] if count < len(tokens) else None
        return self._stray is None or self._stray in self._end_tokens

    @classmethod
    def fill(cls, followers: Sequence[Any], masks: NDArray[np.int32]) -> Mapping[int, Exception]:
        engines: dict[type[Matcher], dict[int, Matcher]] = collections.defaultdict(dict)
        with_own_ends = []
        for row, follower in enumerate(followers):
            if follower._stray is not None:  # it has ended, and the engine goes on regardless
                masks[row] = follower._ended
            elif follower._awaited:
                masks[row] = follower._awaited.mask(follower._progress[-1])
            else:
                engines[type(follower._matcher)][row] = follower._matcher
            if follower._has_own_ends:
                with_own_ends.append(row)
        faults: dict[int, Exception] = {}
        for engine, matchers in engines.items():
            faults |= engine.fill(matchers, masks)
        for row in with_own_ends:
            follower = followers[row]
            if follower._stray is None and (room := follower._room):
                follower._rule.tokens.table(Gap).widen(masks[row], room)
            follower._set_end_tokens(masks[row])
        return faults

    def forced(self) -> list[int]:
        is_constrained = self._stray is None and not self._awaited and not self._room
        return self._plain(self._matcher.forced()) if is_constrained else []

    @property
    def _room(self) -> int:
        """Return how many bytes of white space may still precede the matcher's first token."""
        marker = self._rule.marker
        if marker is None or self._awaited or self._taken:
            return 0
        return marker.length + limits.GAP - self._progress[-1]

    @functools.cached_property
    def _ended(self) -> NDArray[np.int32]:
        """Return a mask of the grammar engine's end token, later replaced by the request's."""
        return self._rule.tokens.mask_of([self._rule.tokens.end])

    def _plain(self, tokens: list[int]) -> list[int]:
        """Return the tokens before the first end token or id outside the vocabulary."""
        for token in tokens:
            if token in self._end_tokens or not 0 <= token < self._size:
                return tokens[: tokens.index(token)]
        return tokens

    def _wait(self, marker: Marker, tokens: list[int]) -> int:
        """Advance as `_take` does, over tokens that start before the marker is complete."""
        for count, token in enumerate(tokens):
            progress = marker.progress_after(self._progress[-1], token)
            if progress == OVERSHOT:
                return count
            self._progress.append(progress)
            if progress >= marker.length:
                self._awaited = None
                return count + 1 + self._take(tokens[count + 1 :])
        return len(tokens)

    def _take(self, tokens: list[int]) -> int:
        """Follow the tokens up to the first that is not allowed, and return how many those are."""
        start = 0
        while start < len(tokens) and self._room:
            if not self._take_in_gap(tokens[start]):
                return start
            start += 1
        return start + self._advance(tokens[start:])

    def _take_in_gap(self, token: int) -> bool:
        """Follow a token right after the marker. The grammar has first claim on white space."""
        if self._advance([token]):
            return True
        width, rest = self._rule.tokens.table(Gap).splits.get(token, (0, NOTHING))
        if not 0 < width <= self._room:
            return False
        if rest != NOTHING:
            return bool(self._advance([rest]))
        self._progress.append(self._progress[-1] + width)
        return True

    def _advance(self, tokens: list[int]) -> int:
        count = self._matcher.advance(tokens) if tokens else 0
        self._taken += tokens[:count]
        return count

    def _go_back(self, kept: int) -> None:
        if kept + 1 < len(self._progress):
            del self._progress[kept + 1 :]
            marker = self._rule.marker
            self._awaited = marker if marker and self._progress[-1] < marker.length else None
        if count := len(self._taken) - (kept + 1 - len(self._progress)):
            del self._taken[-count:]
            if not self._matcher.back(count):
                self._matcher = self._rule.new_matcher()
                self._matcher.advance(self._taken)

    def _set_end_tokens(self, mask: NDArray[np.int32]) -> None:
        """Allow the request's end tokens in place of the one that a grammar engine knows."""
        own, is_complete, octets = self._rule.tokens.end, 0, mask.data.cast("B")
        if self._stray is not None or not self._awaited:
            is_complete = octets[own // 8] >> own % 8 & 1
            octets[own // 8] &= ~(1 << own % 8)
        if is_complete:
            mask |= self._rule.end_mask
        else:
            mask &= ~self._rule.end_mask
