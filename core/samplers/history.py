"""`History`: the one form in which backends see tokens."""

from __future__ import annotations

import dataclasses
import functools
import operator
from typing import Any

import numpy as np

from samplers.errors import SamplerError, quote

PER_ROW = ("slots", "starts", "prompt_ends", "ends", "draft_starts", "draft_ends")


@dataclasses.dataclass(slots=True, kw_only=True, eq=False)
class History:
    """Where each row's tokens lie in an array that the engine already holds.

    Row `i` has the prompt `tokens[slots[i], starts[i]:prompt_ends[i]]`. Its output is the rest up
    to `ends[i]`, then `drafts[draft_starts[i]:draft_ends[i]]`. Each of those six fields is one
    integer for all rows, or an integer array with an entry per row. The arrays may be on the
    logits' device, where they are never read by the host.
    """

    tokens: Any = dataclasses.field(kw_only=False)
    """An int32 or int64 array, `[slots, capacity]`."""
    prompt_ends: Any
    ends: Any = None
    """Default: the capacity."""
    starts: Any = 0
    """The first position after any left padding."""
    slots: Any = None
    """Default: row `i` reads slot `i`."""
    drafts: Any = None
    """A flat array of tokens that only some rows have, such as speculative drafts."""
    draft_starts: Any = 0
    draft_ends: Any = 0
    max_length: Any = None
    """A bound on a row's tokens, drafts included: one integer, or a list on the host with an entry
    per row. A backend may read no more, and on a device it does that much work."""


_arrays_of = operator.attrgetter("tokens", "drafts", *PER_ROW)


class Completer:
    """Checks a `History` and fills in its defaults; only once, while it holds the same arrays."""

    def __init__(self) -> None:
        self._given: tuple[Any, ...] = ()
        self._completed: History | None = None
        self._room = 0  # for a row's tokens; asking torch for shapes at each step is slow

    def __call__(self, history: History, rows: int) -> History:
        if not isinstance(history, History):
            raise SamplerError(f"history must be a samplers.History; got {quote(history)}.")
        given, completed = _arrays_of(history), self._completed
        is_same = all(map(operator.is_, given, self._given))
        if completed is None or not is_same or len(completed.max_length) != rows:
            completed = _complete(history, rows)
            self._room = completed.tokens.shape[1] + completed.drafts.shape[0]
            # Lists and other sequences were copied, so a change to one would go unseen.
            is_shared = all(f is None or isinstance(f, int) or hasattr(f, "dtype") for f in given)
            self._given, self._completed = (given, completed) if is_shared else ((), None)
        completed.max_length = _length_bounds(history.max_length, rows, self._room)
        return completed


def _complete(history: History, rows: int) -> History:
    tokens = _integers("tokens", history.tokens, dimensions=2)
    drafts = np.zeros(0, np.int64) if history.drafts is None else history.drafts
    drafts = _integers("drafts", drafts, dimensions=1)
    if history.slots is None and len(tokens) != rows:
        raise SamplerError(f"history.tokens has {len(tokens)} rows for {rows} rows of logits.")
    if len(drafts) and isinstance(history.draft_ends, int) and history.draft_ends == 0:
        raise SamplerError("history.drafts needs draft_ends, to say which drafts each row has.")
    defaults = {"slots": np.arange(rows), "ends": tokens.shape[1]}
    columns = {}
    for name in PER_ROW:
        column = getattr(history, name)
        column = defaults.get(name) if column is None else column
        if isinstance(column, int | np.integer):
            column = np.full(rows, column)
        columns[name] = _integers(name, column, dimensions=1)
        if len(column) != rows:
            raise SamplerError(
                f"history.{name} has {len(column)} entries for {rows} rows of logits."
            )
    _check_on_host("slots", columns["slots"], len(tokens) - 1)
    _check_on_host("ends", columns["ends"], tokens.shape[1])
    _check_on_host("draft_ends", columns["draft_ends"], len(drafts))
    return History(tokens, drafts=drafts, max_length=[0] * rows, **columns)


def _check_on_host(name: str, column: Any, most: int) -> None:
    """Backends clamp what only a device can read."""
    if isinstance(column, np.ndarray) and not all(0 <= value <= most for value in column.tolist()):
        raise SamplerError(
            f"history.{name} must be from 0 to {most}; got {quote(column.tolist())}."
        )


def _length_bounds(given: Any, rows: int, room: int) -> list[int]:
    given = given.tolist() if isinstance(given, np.ndarray | np.integer) else given
    bounds = given if isinstance(given, list | tuple) else [room if given is None else given] * rows
    if len(bounds) != rows or set(map(type, bounds)) != {int} or min(bounds) < 0:
        raise SamplerError(
            "history.max_length must be an integer of at least 0, a list of one for each row, or "
            f"None; got {quote(given)}."
        )
    return list(bounds) if max(bounds) <= room else [min(bound, room) for bound in bounds]


@functools.lru_cache(64, typed=True)
def _name_of(dtype: Any) -> str:
    """NumPy takes several microseconds to print one."""
    return str(dtype).rpartition(".")[2]


def _integers(name: str, values: Any, dimensions: int) -> Any:
    try:
        array = values if hasattr(values, "dtype") else np.array(values, ndmin=1)
    except ValueError:
        raise SamplerError(f"history.{name} has rows of different lengths. Pad them.") from None
    if 0 in array.shape and not hasattr(values, "dtype"):
        array = array.astype(np.int64)
    kind = _name_of(array.dtype)
    if array.ndim != dimensions or kind not in ("int32", "int64"):
        raise SamplerError(
            f"history.{name} must be a {dimensions}-dimensional int32 or int64 array; "
            f"got {kind} of shape {tuple(array.shape)}."
        )
    return array
