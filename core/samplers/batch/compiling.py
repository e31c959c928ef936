"""`compile`: from a chain to its program for one tokenizer, with what that asks of an engine."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from samplers import limits
from samplers.backends.program import Program
from samplers.batch.cost import Cost, estimate
from samplers.batch.masks.tracks import start_follower
from samplers.chain import Chain
from samplers.chain.cache import BoundedCache
from samplers.chain.lowering import lower
from samplers.chain.parser import size_of
from samplers.errors import SamplerError, is_passing
from samplers.primitives import (
    Age,
    Ban,
    BiasPhrases,
    Call,
    Ceiling,
    Cut,
    Draw,
    Filter,
    Force,
    Gate,
    HistoryEdit,
    Keyed,
    Map,
    Primitive,
    Test,
)
from samplers.reading import ChainLike, parse
from samplers.vocabulary import Vocabulary, index_if_read, known_end_tokens, known_index
from samplers.vocabulary.token_index import TokenIndex, check_tokenizer
from samplers.walking import flattened

EndTokens = int | Iterable[int] | None

# Upper estimates, with the backends' encodings included.
_BYTES_PER_STEP, _BYTES_PER_ENTRY = 2048, 96


class Needs(NamedTuple):
    """What a chain asks of an engine."""

    acts: bool  # on the logits at all
    reshapes: bool  # it is meant to be drawn from, not only to change which token is best
    reads_tokens: bool  # a step goes wrong unless it is shown every token so far
    reads_prompt: bool
    is_observed: bool
    is_pure: bool  # `process` depends on the logits alone, not even on the position


@dataclasses.dataclass(frozen=True, eq=False)
class Compiled:
    """A chain that is ready to run with one tokenizer and one set of end tokens."""

    chain: Chain
    end_tokens: tuple[int, ...]  # those given, or else the tokenizer's. There may be none
    program: Program
    _index: TokenIndex | None  # if lowering read the tokenizer

    @functools.cached_property
    def cost(self) -> Cost:
        """Return an estimate of the most that the chain can cost."""
        return estimate(self.chain, self.end_tokens)

    @functools.cached_property
    def needs(self) -> Needs:
        steps, has_mask = list(flattened(self.program.steps)), self.program.mask is not None
        is_observed = bool(self.program.taps)
        reads_tokens = has_mask or any(map(_reads_tokens, steps))
        reads_position = any(isinstance(step, Ceiling | Call | Age) for step in steps)
        return Needs(
            acts=has_mask or bool(steps),
            reshapes=any(isinstance(step, Cut | Map | Call | Keyed) for step in steps),
            reads_tokens=reads_tokens,
            reads_prompt=any(map(_reads_prompt, steps)),
            is_observed=is_observed,
            is_pure=not (reads_tokens or reads_position or is_observed),
        )


class _Refusal(NamedTuple):
    message: str
    token_index: TokenIndex | None


class _Caches:
    """What has been compiled for one tokenizer."""

    def __init__(self) -> None:
        self.recent: BoundedCache[Compiled | _Refusal] = BoundedCache(limits.CACHE_BYTES)
        # Grammars, functions and observers have no known size, and may hold the tokenizer.
        self.in_use: weakref.WeakValueDictionary[Any, Compiled] = weakref.WeakValueDictionary()


_by_tokenizer: weakref.WeakKeyDictionary[Any, _Caches] = weakref.WeakKeyDictionary()
_without_tokenizer = _Caches()


def compile(chain: ChainLike, tokenizer: Any = None, end_tokens: EndTokens = None) -> Compiled:
    """Return the chain ready to run, or raise what `Batch.add` would.

    Both results are cached, but a grammar is tried again at each call.
    `end_tokens` are the ids on which the engine stops; the default is the tokenizer's.
    """
    compiled = compile_untried(chain, tokenizer, end_tokens)
    if compiled.program.mask:
        start_follower(compiled.program.mask)
    return compiled


def compile_untried(chain: ChainLike, tokenizer: Any, end_tokens: EndTokens) -> Compiled:
    """Compile all but the chain's grammar, for a caller that is about to start a follower of it."""
    chain, caches = parse(chain), _caches_of(tokenizer)
    vocabulary = Vocabulary(tokenizer, end_tokens)
    key = chain, known_end_tokens(vocabulary)
    found = caches.recent.get(key) or caches.in_use.get(key)
    if found is not None:
        index = found.token_index if isinstance(found, _Refusal) else found._index
        if index is None or index is known_index(vocabulary):  # or tokens have been added since
            if isinstance(found, _Refusal):
                raise SamplerError(found.message)
            if _has_current_secret(found.program):
                return found
    size = size_of(chain) + _BYTES_PER_ENTRY * len(key[1])
    try:
        lowered = lower(chain, vocabulary)
    except SamplerError as error:
        # A subclass says more than its message.
        if type(error) is SamplerError and not is_passing(error):
            caches.recent.put(key, _Refusal(str(error), known_index(vocabulary)), size)
        raise
    program = Program.of(_filled_in(lowered, itertools.count()), chain.greedy)
    compiled = Compiled(chain, key[1], program, index_if_read(vocabulary))
    if program.mask or program.taps or Call in map(type, flattened(program.steps)):
        caches.recent.discard(key)
        caches.in_use[key] = compiled
    else:
        steps = [*flattened(program.steps)]
        size += _BYTES_PER_STEP * len(steps) + _BYTES_PER_ENTRY * program.list_entries
        size += sum(step.table.packed.nbytes for step in steps if isinstance(step, Filter))
        caches.recent.put(key, compiled, size)
    return compiled


def _filled_in(steps: Iterable[Primitive], calls: Iterator[int]) -> list[Primitive]:
    """Return the steps with a `Keyed` given its secret, and each `Call` the next of `calls`."""
    filled = []
    for step in steps:
        if isinstance(step, Keyed):
            step = step.with_secret()
        elif isinstance(step, Call) and (number := next(calls)) != step.earlier_calls:
            step = dataclasses.replace(step, earlier_calls=number)
        elif isinstance(step, Gate):
            step = Gate(step.tests, _filled_in(step.then, calls), _filled_in(step.otherwise, calls))
        filled.append(step)
    return filled


def _has_current_secret(program: Program) -> bool:
    last = program.steps[-1] if program.steps else None
    return not isinstance(last, Keyed) or last.secret == last.read_secret()


def _caches_of(tokenizer: Any) -> _Caches:
    if tokenizer is None:
        return _without_tokenizer
    try:
        if (caches := _by_tokenizer.get(tokenizer)) is not None:
            return caches
    except TypeError:  # it takes no weak reference, as a bare Rust tokenizer before 0.23
        check_tokenizer(tokenizer)
        return _Caches()
    check_tokenizer(tokenizer)
    return _by_tokenizer.setdefault(tokenizer, _Caches())


def _reads_tokens(step: Primitive) -> bool:
    if isinstance(step, Filter):
        return step.table.depth > 0
    if isinstance(step, Ban):
        return step.until is not None or any(len(phrase) > 1 for phrase in step.phrases)
    readers = HistoryEdit | Draw | Keyed | BiasPhrases | Test | Force
    return isinstance(step, readers) or _reads_prompt(step)


def _reads_prompt(step: Primitive) -> bool:
    if isinstance(step, Call):
        return step.window != 0
    if isinstance(step, Age):
        return len(step.opens) > 0
    return isinstance(step, HistoryEdit) and not step.output_only
