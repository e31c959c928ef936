"""The tokens of a `Batch`'s own requests, end to end in one array, and its copy on a device."""

from __future__ import annotations

import array
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from samplers.arrays import Ops
from samplers.errors import SamplerError, quote
from samplers.history import History

_SPARE = 64  # free places after a request's tokens, at least
_NONE_HELD = None, None


class Tape:
    """Where one request's tokens lie in the store."""

    __slots__ = ("length", "prompt_length", "room", "start", "uploaded")

    def __init__(self, prompt_length: int) -> None:
        self.prompt_length = prompt_length
        self.start = self.length = self.room = self.uploaded = 0


class TokenStore:
    def __init__(self) -> None:
        self._tapes: set[Tape] = set()
        self._mirror_ops: Ops | None = None
        self._mirror: Any = None  # the tokens on a device
        self._held: tuple[Any, Any] = _NONE_HELD  # the last rows asked for, and their history
        self._has_changed = False
        self._replace(np.zeros(1, np.int64))

    def add(self, prompt: array.array[int], output: array.array[int]) -> Tape:
        tape = Tape(len(prompt))
        self._tapes.add(tape)
        self.append(tape, prompt + output)
        return tape

    def append(self, tape: Tape, tokens: array.array[int]) -> None:
        length = tape.length + len(tokens)
        if length > tape.room:
            self._move(tape, room=length + length // 4 + _SPARE)
        self._cells[tape.start + tape.length : tape.start + length] = tokens
        tape.length, self._has_changed = length, True

    def truncate(self, tape: Tape, length: int) -> None:
        tape.length, self._has_changed = length, True
        tape.uploaded = min(tape.uploaded, length)

    def remove(self, tape: Tape) -> None:
        self._tapes.remove(tape)

    def history(self, xp: Ops, tapes: list[Tape], with_tokens: bool) -> History:
        """The rows' history in `xp`'s memory. On the host, a steady step only moves its ends."""
        held_tapes, history = self._held
        if tapes is not held_tapes or (self._has_changed and not xp.on_host):
            history = self.history_with(xp, tapes, with_tokens, drafts=())
            self._held = tapes, history
        elif self._has_changed:
            history.ends[:] = [tape.start + tape.length for tape in tapes]
            history.max_length = [tape.length for tape in tapes]
        self._has_changed = False
        return history

    @property
    def on_host(self) -> Any:
        """The `tokens` of its histories. A device gets only those that some chain reads."""
        return self._tokens[None]

    def outputs(self, tapes: list[Tape]) -> list[Any]:
        """Views on the host, which hold until the next change."""
        return [self._cells[t.start + t.prompt_length : t.start + t.length] for t in tapes]

    def history_with(
        self, xp: Ops, tapes: list[Tape], with_tokens: bool, drafts: Sequence[array.array[int]]
    ) -> History:
        """A new history with each row's drafts. One copy takes a device all that it lacks."""
        rows = len(tapes)
        lengths = [tape.length for tape in tapes]
        draft_ends = list(itertools.accumulate(map(len, drafts)))
        columns = [
            [tape.start for tape in tapes],
            [tape.start + tape.prompt_length for tape in tapes],
            [tape.start + tape.length for tape in tapes],
            *([[0, *draft_ends[:-1]], draft_ends, *drafts] if drafts else []),
        ]
        table = np.array([*itertools.chain(*columns), *[0] * rows], np.int64)
        tokens = self._tokens
        if not xp.on_host:
            tokens, table = self._upload(xp, tapes if with_tokens else [], table)
        zeros = table[-rows:]
        return History(
            tokens[None],
            slots=zeros,
            starts=table[:rows],
            prompt_ends=table[rows : 2 * rows],
            ends=table[2 * rows : 3 * rows],
            draft_starts=table[3 * rows : 4 * rows] if drafts else zeros,
            draft_ends=table[4 * rows : 5 * rows] if drafts else zeros,
            drafts=table[5 * rows : -rows],
            max_length=list(map(operator.add, lengths, map(len, drafts))) if drafts else lengths,
        )

    def _upload(self, xp: Ops, tapes: list[Tape], table: Any) -> tuple[Any, Any]:
        if self._mirror_ops is not xp:
            self._mirror_ops, self._mirror = xp, xp.zeros(len(self._tokens), "int64")
            for tape in self._tapes:
                tape.uploaded = 0
        tapes = list(dict.fromkeys(tapes))
        ends = [tape.start + tape.length for tape in tapes]
        counts = [tape.length - tape.uploaded for tape in tapes]
        new, lacking = sum(counts), np.array(counts, np.int64)
        places = np.arange(new) + np.repeat(np.array(ends, np.int64) - lacking.cumsum(), lacking)
        sent = xp.upload(np.concatenate([places, self._tokens[places], table]))
        if new:
            self._mirror = xp.put(self._mirror, sent[:new], sent[new : 2 * new])
        for tape in tapes:  # only now, so that a step that ran out of memory can be tried again
            tape.uploaded = tape.length
        return self._mirror, sent[2 * new :]

    def _move(self, tape: Tape, room: int) -> None:
        """Give `tape` more room at the end of the array, closing the gaps first if it is full."""
        tokens, tape.room = self._tokens, room
        moving, self._held = [tape], _NONE_HELD
        if self._used + room > len(tokens):
            moving = list(self._tapes)
            self._replace(np.zeros(2 * sum(other.room for other in moving), np.int64))
        for other in moving:
            kept = tokens[other.start : other.start + other.length]
            other.start, other.uploaded = self._used, 0
            self._tokens[other.start : other.start + other.length] = kept
            self._used += other.room

    def _replace(self, tokens: Any) -> None:
        self._tokens, self._used = tokens, 0
        self._cells: Any = tokens.data.cast("B").cast("q")  # faster than NumPy for a few tokens
        self._mirror_ops = self._mirror = None


def as_tokens(argument: str, tokens: Any) -> array.array[int]:
    try:
        if type(tokens) is not list:
            tokens = list(tokens.tolist() if hasattr(tokens, "tolist") else tokens)
        return array.array("q", tokens)
    except (TypeError, OverflowError):
        raise SamplerError(
            f"{argument} must be a flat sequence of token ids, such as [5, 7]; got {quote(tokens)}."
        ) from None
