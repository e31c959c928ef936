"""Loads a model and streams one completion, for `samplers generate --engine mlx`."""

from __future__ import annotations

from collections.abc import Callable

import mlx_lm

from samplers import ChainLike, parse
from samplers.toolkit.command_line import encode_prompt, loading, warn_of_cut_off, warn_of_early_end
from samplers_mlx.kwargs import generate_kwargs


def generate(
    prompt: str,
    *,
    model: str,
    chain: ChainLike,
    seed: int | None,
    max_tokens: int,
    write: Callable[[str], object],
) -> list[int]:
    with loading(model):
        network, tokenizer = mlx_lm.load(model)
    tokens = encode_prompt(prompt, tokenizer, tokenizer.has_chat_template)
    kwargs = generate_kwargs(chain, tokenizer, seed=seed, max_tokens=max_tokens)
    output = []
    for piece in mlx_lm.stream_generate(network, tokenizer, tokens, **kwargs):
        write(piece.text)
        output.append(piece.token)
    chain = parse(chain)
    if piece.finish_reason == "length":
        warn_of_cut_off(max_tokens, chain.has_grammar)
    elif chain.has_grammar:
        warn_of_early_end(chain, tokenizer, output, tokenizer.eos_token_ids)
    return output
