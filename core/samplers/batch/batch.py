"""`Batch`, which keeps requests from step to step, and `apply`, its one-off form."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from samplers import backends
from samplers.arrays import Ops, ops_for
from samplers.backends.draw_state import Memory
from samplers.backends.interface import Masks, Plan, Program, Row
from samplers.backends.randomness import key_of
from samplers.batch.calls import plan_for
from samplers.batch.masks.masker import Constraint, Masker
from samplers.batch.masks.table import MaskTable
from samplers.batch.observers import Watch, Watched, new_name
from samplers.batch.token_store import Tape, TokenStore, as_tokens
from samplers.chain import Chain
from samplers.chain.lowering import lower
from samplers.errors import NoLiveTokenError, SamplerError, quote
from samplers.history import Completer, History
from samplers.reading import ChainLike, parse
from samplers.vocabulary import Vocabulary, known_end_tokens
from samplers.vocabulary.token_index import check_tokenizer

Tokens = Iterable[int]


class _Request(NamedTuple):
    row: Row
    tape: Tape
    constraint: Constraint | None
    watched: Watched | None


class _Lineup(NamedTuple):
    """All that a step can reuse while the same requests come in the same order."""

    signature: tuple[Any, ...]
    xp: Ops
    plan: Plan
    tapes: list[Tape]
    reads_tokens: bool
    masker: Masker | None
    watch: Watch | None


class Batch:
    """Requests that each have their own chain, tokens and seed, processed together.

    In `process`, `draw` and `sample`, `logits` is `[batch, vocab]` and row `i` belongs to
    `keys[i]`; by default the rows are in the order of `add`. `drafts` gives each row further
    output tokens for this call only, so a key may repeat. `history` takes the place of the tokens
    given to `add` and `extend`. A call extends no request, so it may be repeated.
    """

    def __init__(self, tokenizer: Any = None, backend: str | None = None) -> None:
        if tokenizer is not None:
            check_tokenizer(tokenizer)
        backends.check_name(backend)
        self._tokenizer, self._backend = tokenizer, backend
        self._requests: dict[Hashable, _Request] = {}
        self._programs: weakref.WeakValueDictionary[Any, Program] = weakref.WeakValueDictionary()
        self._store, self._memory, self._complete = TokenStore(), Memory(), Completer()
        self._mask_table = MaskTable()
        self._lineup: _Lineup | None = None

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
            is_taken = key in self._requests
        except TypeError:
            raise SamplerError(f"A key must be hashable; got {quote(key)}.") from None
        if is_taken:
            raise SamplerError(f"The key {quote(key)} is in use. To reuse it, remove it first.")
        if not isinstance(name, str | None):
            raise SamplerError(f"name must be text or None; got {quote(name)}.")
        chain, vocabulary = parse(chain), Vocabulary(self._tokenizer, end_tokens)
        program, random_key = self._program(chain, vocabulary), key_of(seed)
        constraint = Constraint(program.mask) if program.mask else None
        tape = self._store.add(as_tokens("prompt", prompt), as_tokens("output", output))
        row = Row(program, random_key, self._memory.take_slot() if program.draw else 0)
        watched = Watched(name or new_name(), chain, vocabulary, row) if program.taps else None
        self._requests[key] = _Request(row, tape, constraint, watched)
        self._lineup = None

    def extend(self, key: Hashable, tokens: Tokens) -> None:
        """Append the tokens that the engine chose to a request's output."""
        self._store.append(self._request(key).tape, as_tokens("tokens", tokens))

    def rewind(self, key: Hashable, length: int) -> None:
        """Keep only the first `length` tokens of a request's output."""
        tape = self._request(key).tape
        most = tape.length - tape.prompt_length
        if not isinstance(length, int | np.integer) or not 0 <= length <= most:
            raise SamplerError(
                f"length must be an integer from 0 to {most}, the length of the output; "
                f"got {quote(length)}."
            )
        self._store.truncate(tape, tape.prompt_length + int(length))

    def remove(self, key: Hashable) -> None:
        """Forget a request."""
        request = self._request(key)
        self._store.remove(request.tape)
        if request.row.slot:
            self._memory.free(request.row.slot)
        del self._requests[key]
        self._lineup = None

    def process(
        self,
        logits: Any,
        keys: Iterable[Hashable] | None = None,
        *,
        drafts: Sequence[Tokens] | None = None,
        history: History | None = None,
    ) -> Any:
        """Run each row's chain, in place where the array allows. Dropped tokens become `-inf`."""
        lineup = self._line_up(logits, keys)
        if not lineup.tapes:
            return logits
        inputs = self._inputs(lineup, logits, drafts, history)
        return lineup.plan.process(lineup.xp.writable(logits), *inputs)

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
        lineup = self._line_up(logits, keys)
        if not lineup.tapes:
            return lineup.xp.zeros(0, "int64")
        history = self._history_for(lineup, _as_drafts(drafts, len(lineup.tapes)), history)
        return _checked(lineup.xp, lineup.plan.draw(logits, history))

    def sample(
        self,
        logits: Any,
        keys: Iterable[Hashable] | None = None,
        *,
        drafts: Sequence[Tokens] | None = None,
        history: History | None = None,
    ) -> Any:
        """`process` and `draw` in one pass. Like `process`, it writes to `logits` if it can."""
        lineup = self._line_up(logits, keys)
        if not lineup.tapes:
            return lineup.xp.zeros(0, "int64")
        inputs = self._inputs(lineup, logits, drafts, history)
        return _checked(lineup.xp, lineup.plan.sample(lineup.xp.writable(logits), *inputs))

    def forced(self, key: Hashable) -> list[int]:
        """Tokens that a request's grammar forces next, for a loop that can skip their steps.

        It goes by the tokens given to `add` and `extend`, and extends nothing.
        """
        request = self._request(key)
        if request.constraint is None:
            return []
        if self._lineup and self._lineup.masker:
            self._lineup.masker.forget_outputs()
        return request.constraint.forced(*self._store.outputs([request.tape]))

    def __contains__(self, key: Hashable) -> bool:
        return key in self._requests

    def __len__(self) -> int:
        return len(self._requests)

    def __reduce__(self) -> NoReturn:
        raise SamplerError("A Batch cannot be copied or pickled. Add the requests to a new one.")

    def _request(self, key: Hashable) -> _Request:
        try:
            return self._requests[key]
        except (KeyError, TypeError):
            raise SamplerError(f"No request has the key {quote(key)}. Add it first.") from None

    def _program(self, chain: Chain, vocabulary: Vocabulary) -> Program:
        signature = chain, known_end_tokens(vocabulary)
        program = self._programs.get(signature)
        if program is None:
            program = self._programs[signature] = Program.of(lower(chain, vocabulary), chain.greedy)
        return program

    def _line_up(self, logits: Any, keys: Any) -> _Lineup:
        if keys is not None:
            keys = _as_keys(keys)
        try:
            kind = type(logits), logits.shape, logits.dtype, getattr(logits, "device", None)
        except AttributeError:
            kind = None  # refused below
        lineup = self._lineup
        if lineup is None or lineup.signature != (kind, keys):
            xp = ops_for(logits)
            requests = list(self._requests.values() if keys is None else map(self._request, keys))
            _check_shape(logits, len(requests))
            rows, tapes = [r.row for r in requests], [r.tape for r in requests]
            # No backend need prepare for a batch without rows.
            plan = plan_for(self._backend if rows else "array", xp, rows, logits, self._memory)
            reads_tokens = any(row.program.reach for row in rows)
            constraints = [request.constraint for request in requests]
            masker = Masker(xp, constraints, self._mask_table) if any(constraints) else None
            watched = [request.watched for request in requests]
            watch = Watch(xp, rows, watched, self._backend, self._memory) if any(watched) else None
            lineup = _Lineup((kind, keys), xp, plan, tapes, reads_tokens, masker, watch)
            self._lineup = lineup
        return lineup

    def _inputs(
        self, lineup: _Lineup, logits: Any, drafts: Any, given: History | None
    ) -> tuple[History, Masks | None]:
        if drafts is not None:
            drafts = _as_drafts(drafts, len(lineup.tapes))
        history = self._history_for(lineup, drafts, given)
        if lineup.masker is None:
            masks = None
        elif given is not None:
            masks = lineup.masker.from_history(history)
        else:
            masks = lineup.masker.from_outputs(self._store.outputs(lineup.tapes), drafts)
        if lineup.watch:
            lineup.watch.look(logits, history, masks, None if given else self._store.on_host)
        return history, masks

    def _history_for(self, lineup: _Lineup, drafts: Any, given: History | None) -> History:
        if given is not None:
            if drafts is not None:
                raise SamplerError(
                    "Pass drafts= or history=, not both: a History has its own drafts."
                )
            return self._complete(given, len(lineup.tapes))
        if drafts is not None:
            return self._store.history_with(lineup.xp, lineup.tapes, lineup.reads_tokens, drafts)
        return self._store.history(lineup.xp, lineup.tapes, lineup.reads_tokens)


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
    _check_shape(logits)
    rows = len(logits)
    columns = zip(
        _one_per_row("chains", chains, rows)
        if isinstance(chains, list | tuple)
        else [parse(chains)] * rows,  # type: ignore[arg-type]
        [()] * rows if prompts is None else _one_per_row("prompts", prompts, rows),
        [()] * rows if outputs is None else _one_per_row("outputs", outputs, rows),
        [None] * rows if seeds is None else _one_per_row("seeds", seeds, rows),
        strict=True,
    )
    batch = Batch(tokenizer, backend)
    for row, (chain, prompt, output, seed) in enumerate(columns):
        batch.add(row, chain, prompt=prompt, output=output, seed=seed, end_tokens=end_tokens)
    return batch.process(xp.copy(logits))


def _as_keys(keys: Any) -> tuple[Hashable, ...]:
    try:
        return tuple(keys.tolist() if hasattr(keys, "tolist") else keys)
    except TypeError:
        raise SamplerError(
            f"keys must be a list with a key for each row; got {quote(keys)}."
        ) from None


def _as_drafts(drafts: Any, rows: int) -> list[Any] | None:
    if drafts is None:
        return None
    return [as_tokens("each row's drafts", row) for row in _one_per_row("drafts", drafts, rows)]


def _one_per_row(argument: str, values: Any, rows: int) -> Any:
    if not hasattr(values, "__len__") or len(values) != rows:
        raise SamplerError(
            f"{argument} must have one entry for each of the {rows} rows; got {quote(values)}."
        )
    return values


def _check_shape(logits: Any, requests: int | None = None) -> None:
    if logits.ndim != 2 or (len(logits) and not logits.shape[1]):
        raise SamplerError(
            f"logits must have the shape [batch, vocab], with at least one token; got "
            f"{list(logits.shape)}. For a single row, pass logits[None]."
        )
    if requests is not None and len(logits) != requests:
        raise SamplerError(
            f"logits has {len(logits)} rows for {requests} requests. "
            "Pass keys= to name the request of each row."
        )


def _checked(xp: Ops, tokens: Any) -> Any:
    if xp.on_host and -1 in (drawn := tokens.tolist()):
        raise NoLiveTokenError(
            f"Row {drawn.index(-1)} has no token to draw: all its logits are -inf or NaN."
        )
    return tokens
