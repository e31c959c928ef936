"""What the worker and the middleware both need to know of the running vLLM."""

from typing import Any

from vllm.distributed import get_tp_group
from vllm.tokenizers import cached_tokenizer_from_config

from samplers import Chain
from samplers.toolkit import serving


def tokenizer_of(vllm_config: Any) -> Any:
    """None under `--skip-tokenizer-init`."""
    tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
    return getattr(tokenizer, "transformers_tokenizer", tokenizer)  # inside Mistral's


def is_first_rank(vllm_config: Any) -> bool:
    """Tensor-parallel ranks all sample the same requests, unless the batch is sharded."""
    parallel = vllm_config.parallel_config
    is_alone = parallel.tensor_parallel_size == 1 or parallel.enable_batch_sharded_sampling
    return bool(is_alone or get_tp_group().is_first_rank)


def check_memory(chain: Chain, vllm_config: Any) -> None:
    obstacles = {
        "speculative drafts": vllm_config.speculative_config is not None,
        # Requests then move from rank to rank, and their memory does not.
        "batch-sharded sampling": vllm_config.parallel_config.enable_batch_sharded_sampling,
    }
    for obstacle, is_used in obstacles.items():
        serving.check_memory(chain, obstacle if is_used else None)
