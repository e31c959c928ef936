"""Counts the states of a pattern's automaton, as an engine cannot be stopped in building one."""

from __future__ import annotations

import bisect
import sys
from collections.abc import Iterator
from typing import NamedTuple

from samplers_grammars.engines.patterns import Chars, Either, Repeat, Spans, size

_MOST_PLACES = 20_000
_MOST_STEPS = 1_000_000


class Cost(NamedTuple):
    states: int
    places: int = 0  # character classes and loops, with counted repeats written out
    characters: int = 0  # that the classes list


def measure(pattern: Either, most: int, wide_state: int = 1) -> Cost:
    """Return the size of a pattern's automaton, and stop counting past `most` states.

    A state that reads more than ASCII counts as `wide_state` states.
    """
    places, states = _Places(), 0
    try:
        start = places.add(pattern, then=1)
        letters, wide = places.letters()
        seen, waiting = {start}, [start]
        while waiting and states <= most:
            state = waiting.pop()
            states += wide_state if state & wide else 1
            places.spend(len(letters) // 10)
            for readers in {state & letter for letter in letters} - {0}:
                after = 0
                for place in places.each(readers):
                    after |= places.next[place]
                if after not in seen:
                    seen.add(after)
                    waiting.append(after)
    except OverflowError:
        return Cost(most + 1)
    listed = (min(size(spans), sys.maxunicode - size(spans)) for spans in places.by_class)
    return Cost(states, len(places.next), sum(listed))


class _Places:
    """The NFA positions of an unrolled pattern, one for each character class.

    A set of positions is stored as the bits of an integer.
    """

    def __init__(self) -> None:
        self.next = [0]  # by place; the first is the end of the pattern
        self.by_class: dict[Spans, int] = {}
        self._steps = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS or len(self.next) > _MOST_PLACES:
            raise OverflowError

    def each(self, places: int) -> Iterator[int]:
        while places:
            self.spend(1)
            yield (place := places.bit_length() - 1)
            places ^= 1 << place

    def add(self, node: Chars | Repeat | Either, then: int) -> int:
        """Add `node` before the positions `then`, and return the positions where it can start."""
        self.spend(1)
        own = 1 << len(self.next)
        if isinstance(node, Chars):
            self.next.append(then)
            self.by_class[node.spans] = self.by_class.get(node.spans, 0) | own
            return own
        if isinstance(node, Either):
            starts = 0
            for option in node.options:
                start = then
                for part in reversed(option):
                    start = self.add(part, start)
                starts |= start
            return starts
        start = then
        if node.most is None:  # `own` stands for the loop's start until that is known
            self.next.append(0)
            start = self.add(node.inner, own) & ~own | then
            for place in range(own.bit_length(), len(self.next)):
                if self.next[place] & own:
                    self.next[place] = self.next[place] & ~own | start
        for _ in range((node.most or 0) - node.least):
            start = self.add(node.inner, start) | then
        for _ in range(node.least):
            start = self.add(node.inner, start)
        return start

    def letters(self) -> tuple[set[int], int]:
        """Return the positions that read each kind of character, and those beyond ASCII."""
        edges = sorted({e for spans in self.by_class for a, b in spans for e in (a, b + 1)})
        readers, wide = [0] * len(edges), 0
        for spans, places in self.by_class.items():
            wide |= places if any(high > max(low, 0x7F) for low, high in spans) else 0
            for low, high in spans:
                for at in range(bisect.bisect_left(edges, low), bisect.bisect(edges, high)):
                    self.spend(1)
                    readers[at] |= places
        return set(readers), wide
