"""What `samplers generate --engine mlx` runs: loads a model and streams one completion."""

from __future__ import annotations

import sys
from collections.abc import Callable

import mlx_lm

from samplers import ChainLike, SamplerError, parse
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
    try:
        network, tokenizer = mlx_lm.load(model)
    except Exception as error:  # the hub, JSON, safetensors and tokenizers each have their own
        reason = str(error).strip().partition("\n")[0]
        raise SamplerError(f"Cannot load the model {model!r:.80}: {reason:.300}") from error
    if tokenizer.has_chat_template:
        turns = [{"role": "user", "content": prompt}]
        tokens = tokenizer.apply_chat_template(turns, add_generation_prompt=True)
    else:
        tokens = tokenizer.encode(prompt) or [tokenizer.bos_token_id]
    if tokens == [None]:
        raise SamplerError("The prompt is empty, and this model has no token to start from.")
    kwargs = generate_kwargs(chain, tokenizer, seed=seed, max_tokens=max_tokens)
    output = []
    for piece in mlx_lm.stream_generate(network, tokenizer, tokens, **kwargs):
        write(piece.text)
        output.append(piece.token)
    if piece.finish_reason == "length" and parse(chain).has_grammar:
        print(
            f"\nwarning: the output was cut off after {max_tokens} tokens, so it may not satisfy "
            "the grammar. The limit is --max-tokens.",
            file=sys.stderr,
        )
    return output
