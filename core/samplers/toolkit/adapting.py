"""What the built-in adapters need of the core beyond its public names. It may change."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from samplers.arrays import Array, ops_for
from samplers.batch import Batch
from samplers.batch.observers import new_name as new_name
from samplers.batch.token_store import as_tokens as as_tokens
from samplers.chain import Chain
from samplers.errors import warn as warn
from samplers.primitives import Ban, Call, Ceiling, Cut, Draw, HistoryEdit, Map, Primitive
from samplers.vocabulary import Vocabulary, known_end_tokens
from samplers.vocabulary.token_index import index_of

EndTokens = int | Iterable[int] | None


class Needs(NamedTuple):
    """What a chain asks of an engine."""

    acts: bool  # on the logits at all
    reshapes: bool  # it is meant to be drawn from, not only to change which token is best
    reads_tokens: bool  # a step goes wrong unless it is shown every token so far
    reads_prompt: bool
    is_observed: bool
    is_pure: bool  # `process` depends on the logits alone, not even on the position


def needs_of(
    chain: Chain, tokenizer: Any, end_tokens: EndTokens = None, seed: int | None = None
) -> Needs:
    """By a trial of `Batch.add`, which refuses now what would otherwise fail inside the engine."""
    trial = Batch(tokenizer)
    trial.add(0, chain, seed=seed, end_tokens=end_tokens_of(tokenizer, end_tokens))
    program = trial._request(0).row.program
    steps, has_mask, is_observed = program.steps, program.mask is not None, bool(program.taps)
    reads_tokens = has_mask or any(map(_reads_tokens, steps))
    reads_position = any(isinstance(step, Ceiling | Call) for step in steps)
    return Needs(
        acts=has_mask or bool(steps),
        reshapes=any(isinstance(step, Cut | Map | Call) for step in steps),
        reads_tokens=reads_tokens,
        reads_prompt=any(map(_reads_prompt, steps)),
        is_observed=is_observed,
        is_pure=not (reads_tokens or reads_position or is_observed),
    )


def _reads_tokens(step: Primitive) -> bool:
    if isinstance(step, Ban):
        return step.until is not None or any(len(phrase) > 1 for phrase in step.phrases)
    return isinstance(step, HistoryEdit | Draw) or _reads_prompt(step)


def _reads_prompt(step: Primitive) -> bool:
    if isinstance(step, Call):
        return step.window > 0
    return isinstance(step, HistoryEdit) and not step.output_only


def end_tokens_of(tokenizer: Any, given: EndTokens) -> tuple[int, ...]:
    """Checked, with the tokenizer's as the default. There may be none."""
    return known_end_tokens(Vocabulary(tokenizer, given))


def size_of(tokenizer: Any) -> int:
    """One more than its highest id."""
    return index_of(tokenizer).size


def beside(logits: Array, values: Any) -> Array:
    """Values from the host, on the logits' device, without waiting for it."""
    return ops_for(logits).upload(np.asarray(values))


def leave_only(tokens: Array, logits: Array, is_drawn: Array) -> Array:
    """Makes an engine pick our tokens, in place in torch's logits. `is_drawn` is a column."""
    is_other = ops_for(logits).arange(logits.shape[1]) != tokens[:, None]
    return logits.masked_fill_(is_other & is_drawn, -math.inf)


def force(tokens: Array, logits: Array) -> None:
    """As `leave_only`, but a token is set to 0, so it may have been dropped. -1 spares a row."""
    places = tokens[:, None]
    is_forced, places = places >= 0, places.clamp(min=0)
    kept = logits.gather(1, places).masked_fill_(is_forced, 0)
    logits.masked_fill_(is_forced, -math.inf).scatter_(1, places, kept)
