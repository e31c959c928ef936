"""Restricts LMFE's parser to valid JSON. It would allow `{"a":1,}`, `1.e5` and raw tabs."""

from __future__ import annotations

import functools
from typing import Any

# LMFE overlooks the spaces at the start of a string, so it is shown this character for a space.
SPACE = "\x01"
_CONTROLS = frozenset(map(chr, range(0x20)))


class StrictJson:
    """Wraps an LMFE parser to allow only valid JSON, with an optional space after , or :"""

    def __init__(
        self, parser: Any, last: str = "", in_string: bool = False, in_escape: bool = False
    ) -> None:
        self._parser, self._last = parser, last
        self._in_string, self._in_escape = in_string, in_escape

    def add_character(self, character: str) -> StrictJson:
        if character == " " and not self._in_string:
            return StrictJson(self._parser, self._last + " ")
        parser = self._parser.add_character(SPACE if character == " " else character)
        in_string = self._in_string != (character == '"' and not self._in_escape)
        return StrictJson(parser, character, in_string, character == "\\" and not self._in_escape)

    def get_allowed_characters(self) -> set[str]:
        return self._allowed

    @functools.cached_property
    def _allowed(self) -> set[str]:
        offered = set(self._parser.get_allowed_characters())
        allowed = offered - _CONTROLS - {" "}
        if self._in_escape:  # LMFE would count a surrogate pair as two characters
            return allowed - {"u"}
        if self._in_string:
            return allowed | {" "} if SPACE in offered else allowed
        if self._last in (",", ":"):
            allowed.add(" ")
        if self._last.startswith(","):
            allowed.discard("}")
        stack = getattr(self._parser, "object_stack", None)
        if self._last == "." or (stack and not getattr(stack[-1], "allow_floating_point", True)):
            allowed -= set(".eE")
        return allowed

    def can_end(self) -> bool:
        return self._parser.can_end()

    def cache_key(self) -> None:
        return None

    def shortcut_key(self) -> tuple[str, int, int, int] | None:
        """Return LMFE's key inside a free string: a name, the length so far, and its bounds."""
        has_room = self._in_string and "\\" in self._allowed  # LMFE takes a limit of 0 for none
        return self._parser.shortcut_key() if has_room else None
