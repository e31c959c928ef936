"""Helpers that the engines behind `samplers generate` share."""

import contextlib
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from samplers.batch import Batch
from samplers.chain import Chain
from samplers.errors import EarlyEndWarning, SamplerError, warn
from samplers.toolkit.command_line.progress import waiting
from samplers.toolkit.requests import vocabulary_size


@contextlib.contextmanager
def loading(model: str) -> Iterator[None]:
    """Report a slow load of `model`, and turn any failure into a one-line `SamplerError`."""
    try:
        with waiting(f"loading {model}, which a first run downloads"):
            yield
    except Exception as error:  # the hub, JSON, safetensors and tokenizers each have their own
        reason = str(error).strip().partition("\n")[0]
        raise SamplerError(f"Cannot load the model {model!r:.80}: {reason:.300}") from error


def encode_prompt(prompt: str, tokenizer: Any, is_chat: bool) -> list[int]:
    """Return the prompt's token ids, within the chat template if `is_chat`."""
    if is_chat:
        turns = [{"role": "user", "content": prompt}]
        return list(
            tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
        )
    tokens: list[Any] = tokenizer.encode(prompt) or [tokenizer.bos_token_id]
    if tokens == [None]:
        raise SamplerError("The prompt is empty, and this model has no token to start from.")
    return tokens


def warn_of_cut_off(length: int, has_grammar: bool = True) -> None:
    """Say on standard error that the output reached its limit before the model ended it."""
    result = ", so it may not satisfy the grammar" if has_grammar else ""
    print(
        f"\nwarning: the output was cut off after {length} tokens{result}. "
        "The limits are --max-tokens and the model's context.",
        file=sys.stderr,
    )


def warn_of_early_end(
    chain: Chain, tokenizer: Any, output: Sequence[int], end_tokens: Collection[int]
) -> None:
    """Warn unless the chain's grammar allows `output` to end with its last token, an end token.

    A step is silent when an engine's output strays, since that may be a draft, and when the model's
    own settings have dropped every token that the grammar allows.
    """
    *text, end = output
    grammar = Chain(*(sampler for sampler in chain if Chain(sampler).has_grammar))
    batch = Batch(tokenizer, backend="array")
    batch.add(0, grammar, output=text, end_tokens=sorted(end_tokens))
    logits = np.zeros(
        (1, max(vocabulary_size(tokenizer), max(*output, *end_tokens) + 1)), np.float32
    )
    if batch.process(logits)[0, end] < 0:  # this step does warn of an output that has strayed
        warn(
            "No token that it allows was left. Check the model's generation config.",
            EarlyEndWarning,
        )
