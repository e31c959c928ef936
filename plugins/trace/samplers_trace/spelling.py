"""Decodes single tokens to readable text, even those that are only part of a character."""

import re
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from samplers import Vocabulary
from samplers.toolkit import known_index

_BYTE = re.compile(r"<0x([89A-F][0-9A-F])>")
_ENCODED_BYTE = re.compile(_BYTE.pattern.encode())
_UNDECODED = re.compile("[\udc80-\udcff]")

_known: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()


def of(vocabulary: Vocabulary, tokens: Sequence[int]) -> list[str]:
    known: dict[int, str] = {}
    if index := known_index(vocabulary):
        tokenizer, known = vocabulary.tokenizer, _known.setdefault(index, {})
        new = [int(token) for token in {*tokens} - known.keys() if 0 <= token < index.size]
        for token, text in zip(new, index.spell(tokenizer, new) if new else (), strict=True):
            is_whole = "\ufffd" not in text
            known[token] = (
                text if is_whole else _with_stray_bytes(index.spellings(tokenizer)[token])
            )
    return [known.get(token) or f"<#{token}>" for token in tokens]


def join(pieces: Iterable[str]) -> str:
    return b"".join(map(as_bytes, pieces)).decode(errors="replace")


def is_partial(piece: str) -> bool:
    """Return whether the piece has a byte that is only part of a character."""
    return _BYTE.search(piece) is not None


def as_bytes(piece: str) -> bytes:
    encoded = piece.encode(errors="replace")  # a file may hold half of a surrogate pair
    return _ENCODED_BYTE.sub(lambda match: bytes([int(match[1], 16)]), encoded)


def _with_stray_bytes(spelling: bytes) -> str:
    text = spelling.decode(errors="surrogateescape")
    return _UNDECODED.sub(lambda match: f"<0x{ord(match[0]) - 0xDC00:02X}>", text)
