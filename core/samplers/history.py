"""`History`: the one form in which backends see tokens."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samplers.errors import SamplerError, quote

PER_ROW = ("slots", "starts", "prompt_ends", "ends", "draft_starts", "draft_ends")
ARRAYS = ("tokens", "drafts", *PER_ROW)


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
    per row. A backend may read no more, and `array` does that much work."""


@dataclasses.dataclass(slots=True, kw_only=True, eq=False)
class FullHistory(History):
    """A checked `History` that has drafts, if only empty ones, and an array for each per-row field.

    Its `max_length` is an integer or a NumPy array.
    """

    constants: Mapping[str, int | None] = dataclasses.field(default_factory=dict)
    """The fields that were given as one integer, which a kernel then need not read from memory.
    None stands for the row's own number."""

    def draft_counts(self) -> Any:
        """Return how many drafts each row has. The fields must be arrays of one library."""
        counts = self.draft_ends - self.draft_starts
        return counts * (counts > 0)

    def positions(self) -> Any:
        """Return each output's length, drafts included. It is negative while a prompt is read."""
        return self.ends - self.prompt_ends + self.draft_counts()

    def length_bounds(self) -> NDArray[np.int64]:
        """Return `max_length` with an entry for each row."""
        return np.broadcast_to(self.max_length, len(self.ends))

    def is_numpy(self, fields: tuple[str, ...] = PER_ROW) -> bool:
        return all(isinstance(getattr(self, name), np.ndarray) for name in fields)

    def select(self, rows: NDArray[np.int64], places: Any = None) -> FullHistory:
        """Return the history of some rows. `places` is `rows` on the device, if needed."""
        columns = {}
        for name in PER_ROW:
            column = getattr(self, name)
            is_on_host = isinstance(column, np.ndarray) or getattr(column, "is_cpu", False)
            columns[name] = np.asarray(column)[rows] if is_on_host else column[places]
        return dataclasses.replace(
            self,
            max_length=self.length_bounds()[rows],
            constants={name: one for name, one in self.constants.items() if one is not None},
            **columns,
        )

    def on(self, xp: Any, fields: tuple[str, ...] = ARRAYS) -> FullHistory:
        """Return the history with these fields on the device of `xp`, without waiting for it."""
        return dataclasses.replace(self, **{n: xp.upload(getattr(self, n)) for n in fields})

    def on_host(self) -> FullHistory:
        """Return the history with its per-row fields in NumPy. This waits for a device."""
        columns: Any = {name: np.array(getattr(self, name).tolist(), np.int64) for name in PER_ROW}
        return dataclasses.replace(self, **columns)


_arrays_of = operator.attrgetter(*ARRAYS)


class HistoryChecker:
    """Turns a `History` into a `FullHistory`, and reuses that while the arrays stay the same."""

    def __init__(self) -> None:
        # The arrays given, the number of rows, the most tokens that a row can have, and the result.
        self._last: tuple[tuple[Any, ...], int, int, FullHistory] | None = None

    def __call__(self, history: History, rows: int) -> FullHistory:
        if not isinstance(history, History):
            raise SamplerError(f"history must be a samplers.History; got {quote(history)}.")
        given, last = _arrays_of(history), self._last
        if last and last[1] == rows and all(map(operator.is_, given, last[0])):
            _, _, room, full = last
        else:
            full = _fill(history, rows)
            room = full.tokens.shape[1] + full.drafts.shape[0]
            # Lists and other sequences were copied, so a change to one would go unseen.
            is_shared = all(f is None or isinstance(f, int) or hasattr(f, "dtype") for f in given)
            self._last = (given, rows, room, full) if is_shared else None
        full.max_length = _length_bound(history.max_length, rows, room)
        return full


def _fill(history: History, rows: int) -> FullHistory:
    tokens = _integers("tokens", history.tokens, dimensions=2)
    drafts = np.zeros(0, np.int64) if history.drafts is None else history.drafts
    drafts = _integers("drafts", drafts, dimensions=1)
    if history.slots is None and len(tokens) != rows:
        raise SamplerError(f"history.tokens has {len(tokens)} rows for {rows} rows of logits.")
    if len(drafts) and isinstance(history.draft_ends, int) and history.draft_ends == 0:
        raise SamplerError("history.drafts needs draft_ends, to say which drafts each row has.")
    columns, constants = {}, dict[str, int | None]()
    for name in PER_ROW:
        column = getattr(history, name)
        if column is None and name == "slots":
            column, constants[name] = np.arange(rows), None
        elif column is None and name == "ends":
            column = tokens.shape[1]
        if isinstance(column, int | np.integer):
            column, constants[name] = np.full(rows, column), int(column)
        columns[name] = _integers(name, column, dimensions=1)
        if len(column) != rows:
            raise SamplerError(
                f"history.{name} has {len(column)} entries for {rows} rows of logits."
            )
    _check_on_host("slots", columns["slots"], len(tokens) - 1)
    _check_on_host("ends", columns["ends"], tokens.shape[1])
    _check_on_host("draft_ends", columns["draft_ends"], len(drafts))
    return FullHistory(tokens, drafts=drafts, constants=constants, **columns)


def _check_on_host(name: str, column: Any, most: int) -> None:
    """Refuse a value outside its array. Backends clamp the values that only a device can read."""
    values = column.tolist() if isinstance(column, np.ndarray) else ()
    if values and not 0 <= min(values) <= max(values) <= most:
        raise SamplerError(f"history.{name} must be from 0 to {most}; got {quote(values)}.")


def _length_bound(given: Any, rows: int, room: int) -> Any:
    if given is None:
        return room
    if type(given) is int and given >= 0:
        return min(given, room)
    is_flat = isinstance(given, list | tuple) and all(type(bound) is int for bound in given)
    bounds = np.array([min(bound, room) for bound in given]) if is_flat else given
    is_array = isinstance(bounds, np.ndarray | np.integer) and bounds.dtype.kind in "iu"
    if not is_array or bounds.shape not in ((), (rows,)) or bounds.min() < 0:
        raise SamplerError(
            "history.max_length must be an integer of at least 0, a list of one for each row, or "
            f"None; got {quote(given)}."
        )
    return np.minimum(bounds.astype(np.int64), room)


@functools.lru_cache(64, typed=True)
def _name_of(dtype: Any) -> str:
    """Return a dtype's name. NumPy takes several microseconds to print one."""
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
