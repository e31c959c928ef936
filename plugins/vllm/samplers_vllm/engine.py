"""What the worker and the middleware both need to know of the running vLLM."""

from typing import Any

from vllm.tokenizers import cached_tokenizer_from_config

from samplers import Chain, SamplerError


def tokenizer_of(vllm_config: Any) -> Any:
    """None under `--skip-tokenizer-init`."""
    tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
    return getattr(tokenizer, "transformers_tokenizer", tokenizer)  # inside Mistral's


def check_drafts(chain: Chain, vllm_config: Any) -> None:
    if chain.has_memory and vllm_config.speculative_config is not None:
        raise SamplerError(
            "mirostat and adaptive_p cannot follow speculative drafts, which this server uses. "
            "Take them out of the chain."
        )
