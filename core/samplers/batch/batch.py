"""`Batch`, which keeps requests from step to step, and `apply`, its one-off form."""

from __future__ import annotations

import contextlib
import operator
import struct
import threading
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from samplers.arrays import Ops, ops_for
from samplers.backends.interface import DRAW, LOGPROB, PROCESS, RUN
from samplers.backends.rows import Rows, Slots
from samplers.batch.step import Stepper, check_shape
from samplers.batch.token_store import TokenStore, as_tokens
from samplers.errors import NoLiveTokenError, SamplerError, quote
from samplers.history import History, HistoryChecker
from samplers.locking import locked
from samplers.reading import ChainLike, parse

Tokens = Iterable[int]

_UNKNOWN: Any = (), None  # no list equals a tuple


class Batch:
    """Requests that each have their own chain, tokens and seed, processed together.

    In `process`, `draw` and `sample`, `logits` is `[batch, vocab]` and row `i` belongs to
    `keys[i]`; by default the rows are in the order of `add`. `drafts` gives each row further
    output tokens for this call only, so a key may repeat. `history` takes the place of the tokens
    given to `add` and `extend`. A call extends no request, so it may be repeated.

    Threads may share a batch: their calls take turns.
    """

    def __init__(self, tokenizer: Any = None, backend: str | None = None) -> None:
        self._stepper, self._store = Stepper(tokenizer, backend), TokenStore()
        self._check_history, self._lock = HistoryChecker(), threading.RLock()
        self._slots: dict[Hashable, int] = {}
        self._vacant, self._slot_count = list[int](), 0
        self._last: tuple[Any, Slots] = _UNKNOWN  # the last keys, and their slots

    @locked
    def add(
        self,
        key: Hashable,
        chain: ChainLike,
        *,
        prompt: Tokens = (),
        output: Tokens = (),
        seed: int | None = None,
        end_tokens: Tokens | None = None,
        name: str | None = None,
    ) -> None:
        """Start a request. Whatever is wrong with it is refused here, never during a step.

        `end_tokens` are the ids on which the engine stops; the default is the tokenizer's.
        `name` is what a trace calls the request; the default is a new one at each `add`.
        """
        try:
            is_taken = key in self._slots
        except TypeError:
            raise SamplerError(f"A key must be hashable; got {quote(key)}.") from None
        if is_taken:
            raise SamplerError(f"The key {quote(key)} is in use. To reuse it, remove it first.")
        tokens = as_tokens("prompt", prompt), as_tokens("output", output)
        if not self._vacant:
            self._slot_count += 1
            self._vacant.append(self._slot_count - 1)
        slot = self._vacant[-1]
        compiled = self._stepper.add(slot, chain, seed, end_tokens, name)
        try:
            self._store.add(slot, *tokens, reads_tokens=compiled.program.reach > 0)
        except BaseException:
            self._stepper.clear(slot)
            raise
        self._last = _UNKNOWN
        self._slots[key] = self._vacant.pop()

    @locked
    def extend(self, key: Hashable, tokens: Tokens) -> None:
        """Append the tokens that the engine chose to a request's output."""
        self._store.append(self._slot(key), as_tokens("tokens", tokens))

    @locked
    def extend_all(self, tokens: Tokens, keys: Iterable[Hashable] | None = None) -> None:
        """Append `tokens[i]` to the output of `keys[i]`, far faster than a loop of `extend`.

        By default the keys are all those held, in the order of `add`. A key may not repeat.
        """
        slots, new = self._slots_of(keys), as_tokens("tokens", tokens)
        if len(new) != len(slots):
            raise SamplerError(
                f"tokens has {len(new)} entries for {len(slots)} requests. "
                "Pass keys= to name the request of each token."
            )
        if keys is not None and len(slots) > 1 and np.bincount(slots).max() > 1:
            raise SamplerError("A key is given twice. Use extend to append several tokens to one.")
        self._store.append_each(slots, new)

    @locked
    def rewind(self, key: Hashable, length: int) -> None:
        """Keep only the first `length` tokens of a request's output."""
        slot = self._slot(key)
        most = self._store.output_length(slot)
        if not isinstance(length, int | np.integer) or not 0 <= length <= most:
            raise SamplerError(
                f"length must be an integer from 0 to {most}, the length of the output; "
                f"got {quote(length)}."
            )
        self._store.rewind(slot, int(length))

    @locked
    def remove(self, key: Hashable) -> None:
        """Forget a request."""
        slot, self._last = self._slot(key), _UNKNOWN
        del self._slots[key]
        self._store.remove(slot)
        self._stepper.clear(slot)
        self._vacant.append(slot)

    def process(
        self,
        logits: Any,
        keys: Iterable[Hashable] | None = None,
        *,
        drafts: Sequence[Tokens] | None = None,
        history: History | None = None,
    ) -> Any:
        """Run each row's chain, in place where the array allows. Dropped tokens become `-inf`."""
        return self._step(PROCESS, logits, keys, drafts, history)

    def draw(
        self,
        logits: Any,
        keys: Iterable[Hashable] | None = None,
        *,
        drafts: Sequence[Tokens] | None = None,
        history: History | None = None,
    ) -> Any:
        """Draw a token id for each row of processed logits.

        A row with no live token raises `NoLiveTokenError` on the host, and gives -1 on a device.
        """
        return self._step(DRAW, logits, keys, drafts, history)

    def sample(
        self,
        logits: Any,
        keys: Iterable[Hashable] | None = None,
        *,
        drafts: Sequence[Tokens] | None = None,
        history: History | None = None,
        write: bool = True,
        logprobs: bool = False,
    ) -> Any:
        """Run each row's chain and draw a token id from the result, as `process` and `draw` would.

        With `write=False` it draws the same tokens sooner, and `logits` is left undefined.
        With `logprobs=True` it returns the ids and the log-probability with which each was drawn.
        """
        task = (PROCESS if write else RUN) | DRAW | (LOGPROB if logprobs else 0)
        return self._step(task, logits, keys, drafts, history)

    @locked
    def forced(self, key: Hashable) -> list[int]:
        """Return the tokens that a request's grammar forces next, for a loop that can skip them.

        It goes by the tokens given to `add` and `extend`, and extends nothing.
        """
        slot = self._slot(key)
        return self._stepper.masker.forced(slot, self._store.output(slot))

    @locked
    def reserve(self, logits: Any) -> None:
        """Take now all the device memory that a step on such logits can need, for any batch size.

        That is at most 512 MiB. A server calls this before it gives what is left to its cache.
        """
        self._stepper.reserve(logits)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._slots

    def __len__(self) -> int:
        return len(self._slots)

    def __reduce__(self) -> NoReturn:
        raise SamplerError("A Batch cannot be copied or pickled. Add the requests to a new one.")

    @locked
    def _step(self, task: int, logits: Any, keys: Any, drafts: Any, history: History | None) -> Any:
        xp = self._stepper.prepare(logits)
        last_keys, slots = self._last
        if keys is not None or last_keys is not None:
            slots = self._slots_of(keys)
        if (count := len(slots)) != self._stepper.row_count:
            raise SamplerError(
                f"logits has {logits.shape[0]} rows for {count} requests. "
                "Pass keys= to name the request of each row."
            )
        if not count:
            if task & LOGPROB:
                return xp.zeros(0, "int64"), xp.zeros(0, "float32")
            return xp.zeros(0, "int64") if task & DRAW else logits
        rows: Rows
        if history is None:
            rows = self._store.rows(slots, None if drafts is None else _as_drafts(drafts, count))
        elif drafts is None:
            rows = Rows(slots, self._check_history(history, count))
        else:
            raise SamplerError("Pass drafts= or history=, not both: a History has its own drafts.")
        result = self._stepper.run(task, logits, rows)
        if task & DRAW:
            _check_drawn(xp, result[0] if task & LOGPROB else result)
        return result

    def _slot(self, key: Hashable) -> int:
        try:
            return self._slots[key]
        except (KeyError, TypeError):
            raise SamplerError(f"No request has the key {quote(key)}. Add it first.") from None

    def _slots_of(self, keys: Any) -> Slots:
        """Return the slot of each key, or for None of every request in the order of `add`."""
        if keys is not None and type(keys) is not list:
            keys = _as_list(keys)
        last_keys, slots = self._last
        if keys != last_keys:
            slots = _as_array(self._slots.values() if keys is None else self._look_up(keys))
            self._last = None if keys is None else keys.copy(), slots
        return slots

    def _look_up(self, keys: list[Hashable]) -> Sequence[int]:
        if len(keys) > 1:
            with contextlib.suppress(KeyError, TypeError):  # the slower way names the key
                return operator.itemgetter(*keys)(self._slots)
        return list(map(self._slot, keys))


def apply(
    logits: Any,
    chains: ChainLike | Sequence[ChainLike],
    *,
    prompts: Sequence[Tokens] | None = None,
    outputs: Sequence[Tokens] | None = None,
    seeds: Sequence[int | None] | None = None,
    tokenizer: Any = None,
    end_tokens: Tokens | None = None,
    backend: str | None = None,
) -> Any:
    """Run chains once on `[batch, vocab]` logits and return the result. The input is not changed.

    `chains` is one chain or a list with one per row. `prompts`, `outputs` and `seeds` have one
    entry per row.
    """
    xp = ops_for(logits)
    check_shape(logits)
    columns = per_row(len(logits), chains, prompts=prompts, outputs=outputs, seeds=seeds)
    batch = Batch(tokenizer, backend)
    for row, (chain, prompt, output, seed) in enumerate(columns):
        batch.add(row, chain, prompt=prompt, output=output, seed=seed, end_tokens=end_tokens)
    return batch.process(xp.copy(logits))


def per_row(rows: int, chains: Any, **arguments: Any) -> Iterable[tuple[Any, ...]]:
    """Return each row's chain and its entry of each argument. An argument may be None."""
    is_listed = isinstance(chains, list | tuple)
    columns = [_one_per_row("chains", chains, rows) if is_listed else [parse(chains)] * rows]
    for name, values in arguments.items():
        default = () if name in ("prompts", "outputs") else None
        columns.append([default] * rows if values is None else _one_per_row(name, values, rows))
    return zip(*columns, strict=True)


def _as_array(slots: Any) -> Slots:
    """Return the slots as an int64 array, in half the time that NumPy would take."""
    return np.frombuffer(struct.pack(f"{len(slots)}q", *slots), np.int64)


def _as_list(keys: Any) -> list[Hashable]:
    try:
        return list(keys.tolist() if hasattr(keys, "tolist") else keys)
    except TypeError:
        raise SamplerError(
            f"keys must be a list with a key for each row; got {quote(keys)}."
        ) from None


def _as_drafts(drafts: Any, rows: int) -> list[Any]:
    return [as_tokens("each row's drafts", row) for row in _one_per_row("drafts", drafts, rows)]


def _one_per_row(argument: str, values: Any, rows: int) -> Any:
    if not hasattr(values, "__len__") or len(values) != rows:
        raise SamplerError(
            f"{argument} must have one entry for each of the {rows} rows; got {quote(values)}."
        )
    return values


def _check_drawn(xp: Ops, tokens: Any) -> None:
    if xp.on_host and -1 in (drawn := tokens.tolist()):
        error = NoLiveTokenError(
            f"Row {drawn.index(-1)} has no token to draw: all its logits are -inf or NaN."
        )
        error.tokens = tokens
        raise error
