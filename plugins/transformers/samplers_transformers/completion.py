"""Loads a model on the CPU and streams one completion, for `samplers generate`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers

from samplers import ChainLike, SamplerError, parse
from samplers.toolkit import compile
from samplers.toolkit.command_line import encode_prompt, loading, warn_of_cut_off, warn_of_early_end
from samplers_transformers.jump_checks import CannotJumpError
from samplers_transformers.jumping import jump_forward
from samplers_transformers.kwargs import generate_kwargs


def generate(
    prompt: str,
    *,
    model: str,
    chain: ChainLike,
    seed: int | None,
    max_tokens: int,
    write: Callable[[str], object],
) -> list[int]:
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    # The weights load last, so that nobody waits for them only to be refused.
    config = _load(transformers.AutoConfig, model)
    tokenizer = _load(transformers.AutoTokenizer, model)
    end_tokens = _end_tokens(model, config, tokenizer)
    input_ids = torch.tensor([encode_prompt(prompt, tokenizer, bool(tokenizer.chat_template))])
    mask = torch.ones_like(input_ids)
    kwargs = generate_kwargs(
        chain,
        tokenizer,
        seed=seed,
        attention_mask=mask,
        eos_token_id=end_tokens or None,
        pad_token_id=end_tokens[0] if end_tokens else None,  # one row is never padded
        max_new_tokens=_fit_in_context(max_tokens, input_ids.shape[1], config),
        num_return_sequences=1,
        return_dict_in_generate=False,
    )
    kind = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    # Most CPUs run half precision several times slower.
    network = _load(getattr(transformers, kind), model, dtype=torch.float32)

    def run(**options: Any) -> Any:
        streamer = _Streamer(tokenizer, end_tokens, write)
        return network.generate(
            input_ids, attention_mask=mask, streamer=streamer, **kwargs, **options
        )

    chain = parse(chain)
    # In a jump, a logger would be shown logits that no model made.
    jumps = chain.has_grammar and not compile(chain, tokenizer, end_tokens).needs.is_observed
    sequence: list[int] = (_jumping_if_possible(run) if jumps else run())[0].tolist()
    output = sequence[1 if config.is_encoder_decoder else input_ids.shape[1] :]
    if output[-1] not in end_tokens:
        warn_of_cut_off(len(output), chain.has_grammar)
    elif chain.has_grammar:
        warn_of_early_end(chain, tokenizer, output, end_tokens)
    return output


def _jumping_if_possible(run: Callable[..., Any]) -> Any:
    with contextlib.suppress(CannotJumpError):
        return run(custom_generate=jump_forward)
    return run()


class _Streamer(transformers.TextStreamer):  # type: ignore[misc]
    def __init__(self, tokenizer: Any, end_tokens: list[int], write: Callable[[str], object]):
        super().__init__(
            tokenizer,
            skip_prompt=True,
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        self._end_tokens, self._write = end_tokens, write

    def put(self, value: torch.Tensor) -> None:
        # Not every end token is marked as special.
        if self.next_tokens_are_prompt or value.tolist() not in ([end] for end in self._end_tokens):
            super().put(value)

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        if text:
            self._write(text)


def _load(kind: Any, model: str, **options: Any) -> Any:
    with loading(model):
        return kind.from_pretrained(model, trust_remote_code=False, **options)


def _end_tokens(model: str, config: Any, tokenizer: Any) -> list[int]:
    """Return the end tokens of the model and of its tokenizer, which often differ for chat."""
    try:
        settings = transformers.GenerationConfig.from_pretrained(model)
    except (OSError, ValueError):
        settings = transformers.GenerationConfig.from_model_config(config)
    ends = settings.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]
    return sorted({*ends, tokenizer.eos_token_id} - {None})


def _fit_in_context(max_tokens: int, prompt_length: int, config: Any) -> int:
    context = getattr(config.get_text_config(), "max_position_embeddings", None)
    if context is None or context < 1:
        return max_tokens
    if prompt_length >= context:
        raise SamplerError(
            f"The prompt has {prompt_length} tokens; this model's context holds {context}."
        )
    return min(max_tokens, context - (1 if config.is_encoder_decoder else prompt_length))
