"""The bytes of each token, which a tokenizer's own decoding loses for part of a character."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from samplers.primitives import Splits

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# GPT-2's alphabet: a printable byte stands for itself, and the others count up from U+0100.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_ALPHABET = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + number): byte for number, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
_CONTINUATIONS = bytes(range(0x80, 0xC0))


def bytes_of(text: str, name: Callable[[], str]) -> bytes:
    """Return the bytes of a token that decodes to `text`. Its name keeps any stray ones."""
    if "\ufffd" in text:
        if byte := _BYTE.fullmatch(spelling := name()):
            return bytes.fromhex(byte[1])
        if _ALPHABET.keys() >= {*spelling}:
            return bytes(map(_ALPHABET.__getitem__, spelling))
    return text.encode(errors="replace")


def splits_among(spellings: Sequence[bytes]) -> Splits:
    """Return the tokens that leave a character unfinished, or that only continue one."""
    lacking = {t: _lacking(own) for t, own in enumerate(spellings) if own[-1:] >= b"\x80"}
    tokens = [token for token, count in lacking.items() if count]
    return Splits(np.array(tokens, np.int64), np.array([lacking[t] for t in tokens], np.int64))


def _lacking(spelling: bytes) -> int:
    head = spelling.rstrip(_CONTINUATIONS)
    continued = len(spelling) - len(head)
    if not head:
        return -continued
    if not 0xC2 <= head[-1] <= 0xF4:  # no longer character starts with it
        return 0
    return max(1 + (head[-1] >= 0xE0) + (head[-1] >= 0xF0) - continued, 0)
