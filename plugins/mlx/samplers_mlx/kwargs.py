"""Builds keywords that replace the sampling of mlx-lm's decoding loops with a chain."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from samplers import ChainLike, SamplerError
from samplers.toolkit import EndTokens, compile
from samplers_mlx.generation import Generation, refuse_drafts


def generate_kwargs(
    chain: ChainLike,
    tokenizer: Any,
    *,
    seed: int | None = None,
    prompt: Iterable[int] | None = None,
    end_tokens: EndTokens = None,
    **overrides: Any,
) -> dict[str, Any]:
    """Return keywords for `generate`, `stream_generate` or `generate_step` that run `chain`.

    They serve one generation at a time.

    `prompt` is the token ids of the whole context. History rules need it with a prompt cache or a
    draft model, where the engine shows only the end of it. `end_tokens` are the ids on which the
    engine stops; the default is the tokenizer's. `overrides` are further keywords for the engine.
    Processors and a progress callback among them run before ours.
    """
    if overrides.get("sampler") is not None:
        raise SamplerError("The chain is the whole of sampling. Put sampler='s settings in it.")
    generation = Generation(chain, tokenizer, seed, prompt, end_tokens)
    if overrides.get("draft_model") is not None:
        refuse_drafts(generation.chain)
        needs = compile(generation.chain, tokenizer, generation.end_tokens).needs
        if prompt is None and needs.reads_prompt:
            raise SamplerError(
                "With a draft_model, mlx-lm hides the prompt that this chain reads. "
                "Call generate_kwargs(chain, tokenizer, prompt=token_ids, ...)."
            )
    theirs = overrides.get("prompt_progress_callback")

    def on_progress(done: int, total: int) -> None:
        if theirs is not None:
            theirs(done, total)
        if done == 0:
            generation.restart()

    return {
        **overrides,
        "logits_processors": [*(overrides.get("logits_processors") or ()), generation.process],
        "sampler": generation.draw,
        "prompt_progress_callback": on_progress,
    }


def insert_kwargs(
    chains: Sequence[ChainLike],
    tokenizer: Any,
    *,
    seeds: Sequence[int | None] | None = None,
    end_tokens: EndTokens = None,
) -> dict[str, Any]:
    """Return keywords for one `BatchGenerator.insert`, with a chain and a seed for each prompt."""
    if not isinstance(chains, list | tuple):
        raise SamplerError(
            f"chains must be a list with a chain for each prompt; got {chains!r:.80}."
        )
    seeds = [None] * len(chains) if seeds is None else seeds
    if not hasattr(seeds, "__len__") or len(seeds) != len(chains):
        raise SamplerError(f"seeds must have an entry for each of the {len(chains)} chains.")
    rows = [
        Generation(chain, tokenizer, seed, None, end_tokens)
        for chain, seed in zip(chains, seeds, strict=True)
    ]
    return {
        "samplers": [row.draw for row in rows],
        "logits_processors": [[row.process_next] for row in rows],
    }
