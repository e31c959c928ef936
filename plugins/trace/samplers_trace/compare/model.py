"""Wraps a transformers model for a batched decoding loop."""

import functools
import inspect
import sys
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from samplers import SamplerError
from samplers.toolkit import quote
from samplers.toolkit.command_line import encode_prompt, loading


class Model:
    """A causal model. Its weights load on first use, so that bad input is refused before them."""

    def __init__(self, name: str) -> None:
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        self.name = name
        self._config = self._load(transformers.AutoConfig)
        if self._config.is_encoder_decoder:
            raise SamplerError(f"compare needs a causal model; {quote(name)} has an encoder.")
        # A recurrent model, such as Mamba, reads the mask otherwise and would give wrong logits.
        if not hasattr(self._config.get_text_config(), "num_attention_heads"):
            raise SamplerError(f"compare needs a model with attention; {quote(name)} has none.")
        self.tokenizer = self._load(transformers.AutoTokenizer)
        self.end_tokens = self._end_tokens()

    def encode(self, prompt: str, max_tokens: int) -> list[int]:
        """Return the prompt's tokens, in the chat template if the model has one."""
        tokens = encode_prompt(prompt, self.tokenizer, bool(self.tokenizer.chat_template))
        context = getattr(self._config.get_text_config(), "max_position_embeddings", None) or 0
        if 0 < context < len(tokens) + max_tokens:
            raise SamplerError(
                f"The prompt {quote(prompt)} has {len(tokens)} tokens and --max-tokens is "
                f"{max_tokens}; this model's context holds {context}. Shorten one of them."
            )
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        # Not every end token is marked as special.
        return self.tokenizer.decode(
            [token for token in tokens if token not in self.end_tokens],
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )

    @functools.cached_property
    def network(self) -> Any:
        # Most CPUs run half precision several times slower.
        network = self._load(transformers.AutoModelForCausalLM, dtype=torch.float32)
        if _cache_name(network) is None:
            raise SamplerError(
                f"compare needs a model with a key-value cache; {quote(self.name)} has none."
            )
        return network

    def _load(self, kind: Any, **options: Any) -> Any:
        with loading(self.name):
            return kind.from_pretrained(self.name, trust_remote_code=False, **options)

    def _end_tokens(self) -> list[int]:
        """Return the end tokens from every config file, since only one may name a chat model's."""
        try:
            settings = transformers.GenerationConfig.from_pretrained(self.name)
        except (OSError, ValueError):
            settings = transformers.GenerationConfig.from_model_config(self._config)
        ends = settings.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        return sorted({*ends, self.tokenizer.eos_token_id} - {None})


class Decoder:
    """Rows that advance together. `logits` holds each row's logits for its next token."""

    def __init__(self, network: Any, prompts: Sequence[tuple[int, ...]]) -> None:
        self._network = network
        self._cache: Any = None
        self._cache_name = str(_cache_name(network))
        self._accepted = inspect.signature(network.forward).parameters
        # Rows that share a prompt share the work of reading it.
        distinct, width = list(dict.fromkeys(prompts)), max(map(len, prompts))
        self._mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in distinct])
        self._forward(torch.tensor([[0] * (width - len(p)) + [*p] for p in distinct]))
        rows = [distinct.index(prompt) for prompt in prompts]
        self._select(rows)
        self.logits: Any = self.logits[rows]

    def advance(self, rows: Sequence[int], tokens: Sequence[int]) -> None:
        """Keep only `rows`, and append a token to each of them."""
        if len(rows) < len(self._mask):
            self._select(rows)
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        self._forward(torch.tensor(tokens)[:, None])

    def _select(self, rows: Sequence[int]) -> None:
        self._cache.reorder_cache(torch.tensor(rows))
        self._mask = self._mask[rows]

    def _forward(self, tokens: Any) -> None:
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": 1}
        output = self._network(
            input_ids=tokens,
            attention_mask=self._mask,
            use_cache=True,
            **{self._cache_name: self._cache},
            **{name: value for name, value in optional.items() if name in self._accepted},
        )
        self._cache, self.logits = getattr(output, self._cache_name), output.logits[:, -1]


def _cache_name(network: Any) -> str | None:
    """Return what the model calls its cache, which depends on the release of transformers."""
    accepted = inspect.signature(network.forward).parameters
    return next((name for name in ("cache", "past_key_values") if name in accepted), None)
