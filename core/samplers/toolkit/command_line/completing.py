"""What the engines behind `samplers generate` do alike."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from samplers.errors import SamplerError


@contextlib.contextmanager
def loading(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub, JSON, safetensors and tokenizers each have their own
        reason = str(error).strip().partition("\n")[0]
        raise SamplerError(f"Cannot load the model {model!r:.80}: {reason:.300}") from error


def encode_prompt(prompt: str, tokenizer: Any, is_chat: bool) -> list[int]:
    if is_chat:
        turns = [{"role": "user", "content": prompt}]
        return list(
            tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
        )
    tokens: list[Any] = tokenizer.encode(prompt) or [tokenizer.bos_token_id]
    if tokens == [None]:
        raise SamplerError("The prompt is empty, and this model has no token to start from.")
    return tokens


def warn_of_cut_off(length: int) -> None:
    print(
        f"\nwarning: the output was cut off after {length} tokens, so it may not satisfy the "
        "grammar. The limits are --max-tokens and the model's context.",
        file=sys.stderr,
    )
