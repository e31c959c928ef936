"""The text of single tokens, readable even where a token is only part of a character."""

import re
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from samplers import Vocabulary
from samplers.toolkit import known_index

_BYTE = re.compile(r"<0x([89A-F][0-9A-F])>")
_ENCODED_BYTE = re.compile(_BYTE.pattern.encode())
_UNDECODED = re.compile("[\udc80-\udcff]")
# GPT-2's alphabet: a printable byte stands for itself, and the others count up from U+0100.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_ALPHABET = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + number): byte for number, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}

_known: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()


def of(vocabulary: Vocabulary, tokens: Sequence[int]) -> list[str]:
    known: dict[int, str] = {}
    if index := known_index(vocabulary):
        tokenizer, known = vocabulary.tokenizer, _known.setdefault(index, {})
        new = [int(token) for token in {*tokens} - known.keys() if 0 <= token < index.size]
        for token, text in zip(new, index.spell(tokenizer, new) if new else (), strict=True):
            known[token] = _from_bytes(tokenizer, token) or text if "\ufffd" in text else text
    return [known.get(token) or f"<#{token}>" for token in tokens]


def join(pieces: Iterable[str]) -> str:
    return b"".join(map(as_bytes, pieces)).decode(errors="replace")


def as_bytes(piece: str) -> bytes:
    encoded = piece.encode(errors="replace")  # a file may hold half of a surrogate pair
    return _ENCODED_BYTE.sub(lambda match: bytes([int(match[1], 16)]), encoded)


def _from_bytes(tokenizer: Any, token: int) -> str | None:
    """A tokenizer decodes stray bytes to U+FFFD, but its name for the token still has them."""
    name_of = getattr(tokenizer, "convert_ids_to_tokens", None) or getattr(
        tokenizer, "id_to_token", lambda _: ""
    )
    name = str(name_of(token))
    if _BYTE.fullmatch(name):
        return name
    if not _ALPHABET.keys() >= {*name}:
        return None
    text = bytes(map(_ALPHABET.__getitem__, name)).decode(errors="surrogateescape")
    return _UNDECODED.sub(lambda match: f"<0x{ord(match[0]) - 0xDC00:02X}>", text)
