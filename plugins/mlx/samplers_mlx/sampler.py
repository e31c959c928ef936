"""`make_sampler`: a chain in mlx-lm's `sampler=` hook, which is shown no tokens."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

import mlx.core as mx
import numpy as np

from samplers import Batch, ChainLike, History, SamplerError, parse
from samplers.toolkit import compile
from samplers_mlx.generation import as_ids, seed_or_random

_NO_TOKENS = np.zeros((1, 0), np.int32)
_NO_CHAIN: Any = ...  # None is a chain: the empty one


def make_sampler(
    chain: ChainLike = _NO_CHAIN, *values: NoReturn, seed: int | None = None, **settings: NoReturn
) -> Callable[[Any], Any]:
    """Return a function for mlx-lm's `sampler=`, for a chain that reads no tokens.

    Its random stream goes on from one generation to the next. Make a new one to repeat a seed.
    """
    if values or settings or chain is _NO_CHAIN or isinstance(chain, int | float):
        raise SamplerError(
            "make_sampler takes a chain and seed=, not mlx-lm's arguments. For temp=0.7, "
            "top_p=0.9, write make_sampler('top_p(0.9) | temperature(0.7)')."
        )
    chain, batch, drawn = parse(chain), Batch(), 0
    try:
        is_possible = not compile(chain).needs.reads_tokens
    except SamplerError:
        is_possible = False
    if not is_possible:
        raise SamplerError(
            f"The chain {str(chain)!r:.200} needs the tokens so far or a tokenizer, which the "
            "sampler hook lacks. Use generate_kwargs(chain, tokenizer), or insert_kwargs."
        )
    batch.add(0, chain, seed=seed_or_random(seed))

    def sample(logprobs: Any) -> Any:
        nonlocal drawn
        rows = logprobs.reshape(math.prod(logprobs.shape[:-1]), logprobs.shape[-1]).astype(
            mx.float32
        )
        # Each row has a position of its own, be it a draft or another sequence.
        positions, drawn = drawn + np.arange(len(rows)), drawn + len(rows)
        history = History(_NO_TOKENS, slots=0, prompt_ends=-positions)
        tokens = batch.sample(rows, [0] * len(rows), history=history, write=False)
        return as_ids(tokens).reshape(logprobs.shape[:-1])

    return sample
