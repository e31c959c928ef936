"""What a primitive may know about its rows besides their logits: tokens and random numbers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samplers.arrays import NUMPY, Array, Ops
from samplers.backends.interface import Entry
from samplers.backends.randomness import BELOW_ONE, MULTIPLIERS, SHIFTS
from samplers.history import FullHistory

_LEAST_WIDTH = 64  # tokens of history, where widths are rounded up


class Window(NamedTuple):
    """Each row's tokens, newest first."""

    tokens: Array
    known: Array  # false past the start of the row's history


class Drawn(NamedTuple):
    """The tokens that a step has sampled, and the logits from which it sampled them."""

    odds: Array  # the logits from which it drew
    token: Array
    counts: Array = True  # whether the row kept the result


class Members(NamedTuple):
    """The requests of a group's rows."""

    keys: Array
    greedy: Array
    host_keys: Array

    @classmethod
    def of(cls, xp: Ops, entries: Sequence[Entry]) -> Members:
        keys = np.array([entry.key for entry in entries], np.int32)
        greedy = np.array([[entry.program.greedy] for entry in entries], bool)
        return cls(xp.upload(keys), xp.upload(greedy), keys)


class Context:
    """The tokens, positions and random numbers of a group's rows.

    Per-row values are `[rows, 1]` columns. The history has an entry for each of the rows.
    """

    def __init__(
        self, xp: Ops, history: FullHistory, members: Members, number: Array = None
    ) -> None:
        self._xp, self._history = xp, history
        self._near = NUMPY if history.is_numpy() else xp  # where the per-row fields lie
        self._keys, self.greedy, self._host_keys = members
        self.number = number  # what a `Draw` reads and updates
        self.drawn: Drawn | None = None
        self.is_strict = False  # whether a `Call` that fails raises, where it would be left out
        self.has_drawn_numbers = False  # whether a `Call` has asked for random numbers
        self._ranked: tuple[Array, Array] = None, None

    def largest(self, x: Array, count: int) -> Array:
        """Return `Ops.largest`, reusing the values that the last step noted with `with_largest`."""
        logits, ranked = self._ranked
        if logits is x and count <= ranked.shape[1]:
            return ranked if count == ranked.shape[1] else ranked[:, :count]
        return self._xp.max(x) if count == 1 else self._xp.largest(x, count)

    def with_largest(self, x: Array, ranked: Array) -> Array:
        """Return `x`, and note for the next step that `ranked` are its largest values."""
        self._ranked = x, ranked
        return x

    @functools.cached_property
    def max_length(self) -> int:
        """Return a bound, known on the host, on the number of tokens that any row reads."""
        return int(self._history.max_length.max())

    @functools.cached_property
    def position(self) -> Array:
        """Return the output's length, which is negative while an engine still reads the prompt."""
        return self._xp.upload(self._as_column(self._history.positions()))

    @functools.cached_property
    def length(self) -> Array:
        stored = self._ends - self._near.clip(self._column("starts"), 0, None)
        return self._xp.upload(self._near.clip(stored, 0, None) + self._draft_count)

    def width(self, most: int) -> int:
        """Return a number of columns that holds each row's tokens, or at least its last `most`."""
        width = max(self.max_length, 1)
        if self._xp.is_lazy:  # so that what is compiled is traced again only when that has doubled
            width = max(1 << (width - 1).bit_length(), _LEAST_WIDTH)
        return max(min(width, most), 1)

    def recent(self, count: Array, width: int) -> Window:
        """Return the last `count` tokens of each row, in `width` columns."""
        xp, stored, drafts = self._xp, self._history.tokens, self._history.drafts
        last, draft_count = xp.upload(self._ends - 1), xp.upload(self._draft_count)
        back, known, places = xp.fused(_looking_back)(
            xp, count, self.length, last, draft_count, width
        )
        if 0 in stored.shape:
            tokens = xp.astype(known, "int64")  # any value will do where there is no token
        else:
            slots = xp.upload(self._near.clip(self._column("slots"), 0, len(stored) - 1))
            tokens = xp.astype(stored[slots, places], "int64")
        if len(drafts):
            places = xp.clip(xp.upload(self._column("draft_ends") - 1) - back, 0, len(drafts) - 1)
            tokens = xp.where(back < draft_count, drafts[places], tokens)
        return Window(tokens, known)

    @functools.cached_property
    def stream(self) -> tuple[Array, Array]:
        """Return the two columns from which `uniform` makes this position's numbers."""
        xp = self._xp
        if not self._history.is_numpy():
            return _stream(self._keys, xp.astype(self.position, "int32"))
        a, b = _stream(self._host_keys, self._history.positions()[:, None].astype(np.int32))
        return xp.upload(a), xp.upload(b)

    @functools.cached_property
    def _ends(self) -> Array:
        return self._near.clip(self._column("ends"), 0, self._history.tokens.shape[1])

    @functools.cached_property
    def _draft_count(self) -> Array:
        return self._as_column(self._history.draft_counts())

    def _column(self, field: str) -> Array:
        return self._as_column(getattr(self._history, field))

    def _as_column(self, values: Array) -> Array:
        return self._near.astype(self._near.upload(values), "int64")[:, None]


def _looking_back(
    xp: Ops, count: Array, length: Array, last: Array, draft_count: Array, width: int
) -> tuple[Array, Array, Array]:
    """Return each distance back, whether a token lies there, and its place if it is stored."""
    back = xp.arange(width)
    places = xp.clip(last - xp.clip(back - draft_count, 0, None), 0, None)
    return back, back < xp.minimum(count, length), places


def uniform(xp: Ops, counters: Array | int, a: Array, b: Array) -> Array:
    """Return random numbers in (0, 1), as `samplers.backends.randomness` defines them."""
    # Capped as an integer, since MLX's compiler rounds a float constant to seven digits.
    halves = xp.clip(_shift(_mix(_mix(a + counters) + b), 1), None, int(BELOW_ONE * 2**31))
    return (xp.astype(halves, "float32") + 0.5) * 2.0**-31


def substream(a: Array, b: Array, number: int) -> tuple[Array, Array]:
    """Return the columns of a new stream: the words at the counters `2 * number` and one more."""
    first, second = (_mix(_mix(a + (2 * number + half)) + b) for half in (0, 1))
    return first, second


def _stream(keys: Array, position: Array) -> tuple[Array, Array]:
    a = _mix(keys[:, :1] + position)
    return a, _mix(keys[:, 1:] + a)


def _mix(words: Array) -> Array:
    words = (words ^ _shift(words, SHIFTS[0])) * MULTIPLIERS[0]
    words = (words ^ _shift(words, SHIFTS[1])) * MULTIPLIERS[1]
    return words ^ _shift(words, SHIFTS[2])


def _shift(words: Array, bits: int) -> Array:
    """Shift int32 words right, filling with zeros. torch has no unsigned arithmetic."""
    return (words >> bits) & (2 ** (32 - bits) - 1)
