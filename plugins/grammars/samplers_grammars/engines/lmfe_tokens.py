"""Finds the tokens that one of LMFE's parsers, which read characters, allows next.

LMFE's `TokenEnforcer` is not used. It remembers every prefix, takes part of a character for U+FFFD,
lets tokens into a string that break it, and allows the end token after an error.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplers_grammars.tokens import TokenTable

# A parser lists the characters that it allows. This one stands for all that it never names.
OTHER = "\ud800"
_PLAIN = re.compile(r'[^"\\\x00-\x1f\udc80-\udcff]+')


class State(NamedTuple):
    parser: Any
    begun: bytes = b""  # of a character


class _Node(NamedTuple):
    tokens: list[int]
    children: dict[int, _Node]

    def add(self, spelling: bytes, tokens: list[int]) -> None:
        node = self
        for byte in spelling:
            node = node.children.get(byte) or node.children.setdefault(byte, _Node([], {}))
        node.tokens.extend(tokens)


class Trees:
    """Prefix trees of a vocabulary. A *plain* token is whole characters that need no escape."""

    def __init__(self, tokens: TokenTable) -> None:
        self.end, self.every, self.not_plain = tokens.end, _Node([], {}), _Node([], {})
        self.plain_lengths = np.zeros(32 * tokens.words, np.int64)
        for spelling, ids in tokens.by_spelling().items():
            self.every.add(spelling, ids)
            if _PLAIN.fullmatch(text := spelling.decode(errors="surrogateescape")):
                self.plain_lengths[ids] = len(text)
            else:
                self.not_plain.add(spelling, ids)


class Reader:
    def __init__(self, trees: Trees, named: frozenset[str]) -> None:
        self._trees, self._named = trees, named
        self._by_start: dict[bytes, list[str]] = {}
        for character in named:
            spelling = character.encode()
            for length in range(1, len(spelling)):
                self._by_start.setdefault(spelling[:length], []).append(character)

    def after(self, state: State, byte: int) -> State | None:
        parser, begun = state
        allowed = parser.get_allowed_characters()
        if byte < 0x80 and not begun:
            return State(parser.add_character(chr(byte))) if chr(byte) in allowed else None
        begun += bytes([byte])
        endings = _count_endings(begun)
        if endings == 1:
            character = begun.decode() if begun.decode() in self._named else OTHER
            return State(parser.add_character(character)) if character in allowed else None
        named = self._by_start.get(begun, [])
        if (endings > len(named) and OTHER in allowed) or any(c in allowed for c in named):
            return State(parser, begun)
        return None

    def mask(self, state: State) -> NDArray[np.int32]:
        lengths, root = self._trees.plain_lengths, self._trees.every
        allowed = np.zeros(len(lengths), bool)
        if not state.begun and (free_text := state.parser.shortcut_key()):
            _, length, _, most = free_text
            allowed, root = (lengths > 0) & (lengths <= most - length), self._trees.not_plain
        found, waiting = [], [(root, state)]
        while waiting:
            node, before = waiting.pop()
            for byte, child in node.children.items():
                if after := self.after(before, byte):
                    found += child.tokens
                    waiting.append((child, after))
        allowed[found] = True
        allowed[self._trees.end] = not state.begun and state.parser.can_end()
        return np.packbits(allowed, bitorder="little").view("<i4")


def _count_endings(begun: bytes) -> int:
    """Return how many characters start with these bytes in UTF-8."""
    first = begun[0]
    if not 0xC2 <= first <= 0xF4:
        return 0
    low, high = {
        0xE0: (0xA0, 0xBF),
        0xED: (0x80, 0x9F),
        0xF0: (0x90, 0xBF),
        0xF4: (0x80, 0x8F),
    }.get(first, (0x80, 0xBF))
    missing = 2 + (first >= 0xE0) + (first >= 0xF0) - len(begun)
    if len(begun) == 1:
        return (high - low + 1) << 6 * (missing - 1)
    return 1 << 6 * missing if low <= begun[1] <= high and 0x80 <= begun[-1] <= 0xBF else 0
