"""`logprobs`: the log-probabilities of finished outputs under their chains, for training."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from samplers.arrays import dtype_name, ops_for
from samplers.arrays.values import wide_dtype
from samplers.batch.batch import Tokens, per_row
from samplers.batch.compiling import compile
from samplers.batch.logprobs.rollout import Rollout, Steps
from samplers.batch.logprobs.scorers import scorer_for
from samplers.errors import SamplerError
from samplers.reading import ChainLike


def logprobs(
    logits: Any,
    chains: ChainLike | Sequence[ChainLike],
    *,
    outputs: Sequence[Tokens],
    prompts: Sequence[Tokens] | None = None,
    seeds: Sequence[int | None] | None = None,
    kept: Sequence[Sequence[Iterable[int]]] | None = None,
    tokenizer: Any = None,
    end_tokens: Tokens | None = None,
) -> Any:
    """Return `[batch, steps]`: the log-probability of each output token under its row's chain.

    `logits` is `[batch, steps, vocab]`, and `logits[row, t]` is what the model gave after the first
    `t` tokens of the output. The result is 0 past an output's end, and `-inf` for a token that the
    chain drops. In torch, gradients flow through edits and maps, and a cut is a constant mask.

    `kept[row][t]` has the ids that the rollout kept at that step, and takes the place of the cuts.
    Negative ids in it are padding. The other arguments are as in `apply`.
    """
    xp = ops_for(logits)
    if logits.ndim != 3 or not logits.shape[2]:
        raise SamplerError(
            f"logits must have the shape [batch, steps, vocab]; got {list(logits.shape)}."
        )
    if outputs is None:
        raise SamplerError("outputs must have the token ids of each row; got None.")
    rows, steps, _ = logits.shape
    columns = per_row(rows, chains, prompts=prompts, outputs=outputs, seeds=seeds, kept=kept)
    runner, scorers = Steps(xp, logits), []
    for row, (chain, prompt, output, seed, own_kept) in enumerate(columns):
        compiled = compile(chain, tokenizer, end_tokens)
        try:
            rollout = Rollout(xp, logits.shape, compiled, prompt, output, seed, own_kept)
            scorers.append(scorer_for(rollout, runner))
        except SamplerError as error:
            raise SamplerError(f"Row {row}: {error}") from None
    chunks = [(row, one, part) for row, one in enumerate(scorers) for part in one.rollout.chunks()]

    def score(logits: Any) -> Any:
        result = xp.zeros(rows * steps, wide_dtype(dtype_name(logits)))
        with xp.quiet():
            for row, scorer, part in chunks:
                places = xp.upload(row * steps + np.arange(part.start, part.stop))
                result = xp.put(result, places, scorer.logprobs(logits[row, part], part)[:, 0])
        return result.reshape(rows, steps)

    if not getattr(logits, "requires_grad", False):
        return score(logits)
    from samplers.batch.logprobs.autograd import InChunks  # it imports torch

    return InChunks.apply(logits, score, chunks)
