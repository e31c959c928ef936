"""Queries and checks on vLLM's configuration, shared by the worker and the middleware."""

from typing import Any

from vllm import envs
from vllm.distributed import get_pp_group, get_tp_group
from vllm.tokenizers import cached_tokenizer_from_config

from samplers import Chain, SamplerError
from samplers.toolkit import refuse_memory
from samplers.toolkit.serving import Refusal, readable_tokenizer


def tokenizer_of(vllm_config: Any) -> Any:
    """Return the server's tokenizer, or None under `--skip-tokenizer-init`."""
    tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
    return readable_tokenizer(getattr(tokenizer, "transformers_tokenizer", tokenizer))  # Mistral's


def is_first_rank(vllm_config: Any) -> bool:
    """Return whether this is the first of the ranks that sample the same requests.

    Tensor-parallel ranks all sample the same requests, unless the batch is sharded.
    """
    parallel = vllm_config.parallel_config
    is_alone = parallel.tensor_parallel_size == 1 or parallel.enable_batch_sharded_sampling
    return bool(is_alone or get_tp_group().is_first_rank)


def check_support(vllm_config: Any) -> None:
    """Refuse to start a server that would lose its requests' chains."""
    if getattr(vllm_config.model_config, "is_diffusion", False):
        raise SamplerError(
            "vLLM calls no logits processor for a diffusion model, so no chain would run. "
            "Start this model without samplers_vllm."
        )
    if getattr(envs, "VLLM_USE_RUST_FRONTEND", False):
        raise SamplerError(
            "samplers_vllm checks requests in vLLM's Python front end. "
            "Unset VLLM_USE_RUST_FRONTEND."
        )


def check_memory(chain: Chain, vllm_config: Any, watermarking: Any) -> None:
    """Refuse a stateful sampler or a watermark that this server cannot run.

    `watermarking` is the request's field of that name.
    """
    mark = getattr(vllm_config, "watermark_config", None)
    is_marked = mark is not None and (watermarking is not False or getattr(mark, "enforce", False))
    if is_marked and chain.has_memory:
        raise Refusal(
            "mirostat and adaptive_p draw the token themselves, so the text would lose this "
            "server's watermark. Take them out of the chain."
        )
    if is_marked and chain.has_watermark:
        raise Refusal(
            "A token can carry only one watermark, and this server has vLLM's own. Start it "
            "without --watermark-config, or take watermark out of the chain."
        )
    obstacles = {
        "speculative decoding": vllm_config.speculative_config is not None,
        # Requests then move from rank to rank, and their memory does not.
        "batch-sharded sampling": vllm_config.parallel_config.enable_batch_sharded_sampling,
    }
    for obstacle, is_used in obstacles.items():
        if is_used:
            refuse_memory([chain], f"{obstacle}, which this server uses")


def samples_here(vllm_config: Any) -> bool:
    """Return whether this is the last pipeline stage, the only one that calls the processor."""
    return bool(
        vllm_config.parallel_config.pipeline_parallel_size == 1 or get_pp_group().is_last_rank
    )


def may_draw(chain: Chain, request: Any, vllm_config: Any) -> bool:
    """Return whether we can sample a request's tokens in vLLM's place without losing a feature."""
    model = vllm_config.model_config
    wants_logprobs = request.logprobs is not None or getattr(request, "logprob_token_ids", None)
    obstacles = (
        vllm_config.speculative_config is not None,
        vllm_config.parallel_config.enable_batch_sharded_sampling,
        getattr(vllm_config, "watermark_config", None) is not None,
        len(model.logits_processors or ()) > 1,  # a later one could drop our token
        wants_logprobs and not model.logprobs_mode.startswith("raw"),
        request.thinking_token_budget is not None,
        getattr(request, "trace_decode_token_ids", None),
        request.seed is not None and not chain.greedy,  # its tokens are those of vLLM's generator
    )
    return not any(obstacles)
