"""Reads tokens that hold only part of a character, as those of Chinese and emoji often do."""

import codecs
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from samplers_trace import spelling
from samplers_trace.explain.story import Step, candidates

_LONGEST = 4  # bytes in a character
_KINDS = [  # by the range of a character's first bytes
    (b"\xe3\x81", b"\xe3\x84", "a Japanese character"),
    (b"\xe4", b"\xea", "a Chinese character"),
    (b"\xeb", b"\xee", "a Korean character"),
    (b"\xf0\x9f", b"\xf0\xa0", "an emoji"),
]


class Reading(NamedTuple):
    text: str  # the characters that the token has bytes of, as far as they are known
    note: str


def readings(steps: Sequence[Step]) -> Iterator[dict[int, Reading]]:
    """Yield for each step how its partial tokens read there, by their ids."""
    spelled = [spelling.as_bytes(step.piece) for step in steps]
    whole = b"".join(spelled)
    starts = itertools.accumulate(map(len, spelled), initial=0)
    for step, own, start in zip(steps, spelled, starts, strict=False):
        _, begun = _decoded(whole[max(start - _LONGEST, 0) : start])
        pieces = {one.token: one.text for record in step.records for one in candidates(record)}
        found = {
            token: _reading(begun, spelling.as_bytes(piece))
            for token, piece in pieces.items()
            if spelling.is_partial(piece)
        }
        if step.token is not None and spelling.is_partial(step.piece):
            end = start + len(own)
            found[step.token] = _reading(begun, own, whole[end : end + _LONGEST])
        yield found


def _reading(begun: bytes, own: bytes, following: bytes = b"") -> Reading:
    text, rest = _decoded(begun + own)
    if not rest:
        return Reading(text, "last part") if begun and text else Reading(text, "stray byte")
    for length in range(1, len(following) + 1):
        character, _ = _decoded(rest + following[:length])
        if character.encode() == rest + following[:length]:
            return Reading(text + character, "middle part" if begun and not text else "first part")
    kind = next((kind for low, high, kind in _KINDS if low <= rest < high), "a character")
    return Reading(text, f"part of {kind}")


def _decoded(data: bytes) -> tuple[str, bytes]:
    """Return the whole characters, and the bytes of an unfinished last one."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    return decoder.decode(data), decoder.getstate()[0]
