"""Test only: lets vLLM's CUDA wheel run a Llama-style model on a CPU, in eager mode.

The wheel has the Python side of the CPU platform but not its C++ kernels. The functions below
take their place. The scheduler, both model runners, the samplers and the HTTP server stay vLLM's
own code.
"""

import itertools
import os

import torch
from torch.nn.functional import scaled_dot_product_attention


def nothing(*_):
    """For NUMA binding and the attention kernel's work plan, neither of which is needed."""


def slot_mapping(starts, positions, block_table, slots, block_size):
    """Find the cache slot of every scheduled token (V1 runner)."""
    request = torch.repeat_interleave(starts.diff().long())
    where = positions[: len(request)]
    blocks = block_table[request, where // block_size].long()
    slots[: len(request)] = blocks * block_size + where % block_size


def store(key, value, key_cache, value_cache, slots, *_):
    """Write new keys and values; a cache is [block, head, offset, dim]."""
    tokens = (slots >= 0).nonzero().flatten()
    block_size = key_cache.shape[2]
    block, offset = slots[tokens] // block_size, slots[tokens] % block_size
    key_cache[block, :, offset] = key[tokens]
    value_cache[block, :, offset] = value[tokens]


def attend(
    query, key_cache, value_cache, output, starts, lengths, scale, causal,
    alibi, window, block_table, softcap, _plan, sinks, *_,
):  # fmt: skip
    """Causal attention over the paged cache, one request at a time."""
    if not causal or alibi is not None or window != -1 or softcap or sinks is not None:
        raise NotImplementedError("the stand-in has plain causal attention only")
    block_size = key_cache.shape[2]
    starts = starts.tolist()
    for row, (first, end) in enumerate(itertools.pairwise(starts)):
        length = int(lengths[row])
        blocks = block_table[row, : -(-length // block_size)]
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length]
            for cache in (key_cache, value_cache)
        )
        visible = torch.ones(end - first, length, dtype=torch.bool).tril(length - (end - first))
        queries = query[None, first:end].transpose(1, 2)
        mixed = scaled_dot_product_attention(
            queries, keys, values, attn_mask=visible, scale=scale, enable_gqa=True
        )
        output[first:end] = mixed[0].transpose(0, 1)


def top_k_top_p(logits, k, p):
    """Cut the logits in place, by vLLM's own torch form of this kernel."""
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    logits.copy_(apply_top_k_top_p_pytorch(logits, k, p, allow_cpu_sync=True))


KERNELS = {
    "init_cpu_memory_env": nothing,
    "get_scheduler_metadata": nothing,
    "compute_slot_mapping_kernel_impl": slot_mapping,
    "cpu_attn_reshape_and_cache": store,
    "cpu_attention_with_kv_cache": attend,
    "cpu_topk_topp_exact": top_k_top_p,
    "greedy_argmax": lambda logits: logits.argmax(dim=-1),
}


def install():
    """vLLM calls this in each of its processes. On a GPU or a real CPU build it does nothing."""
    from vllm.platforms import current_platform

    if not current_platform.is_cpu() or hasattr(torch.ops._C, "init_cpu_memory_env"):
        return
    for name, kernel in KERNELS.items():
        setattr(torch.ops._C, name, kernel)

    from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
    from vllm.v1.sample.ops import topk_topp_sampler

    # Two more have a torch form in vLLM itself. The second went away with the V1 runner.
    for layer in (RotaryEmbedding, getattr(topk_topp_sampler, "TopKTopPSampler", None)):
        if layer is not None:
            layer.forward_cpu = layer.forward_native

    if os.environ.get("TRITON_INTERPRET") == "1":
        from . import interpreted

        interpreted.install()
