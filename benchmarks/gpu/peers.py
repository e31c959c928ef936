"""Other libraries' samplers, bound to a buffer of logits that they may overwrite.

Each raises `NotImplementedError` for a chain that it has no counterpart of.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple
from unittest import mock

import torch

import samplers
from benchmarks.gpu.environment import VLLM_KERNEL, missing


class Bound(NamedTuple):
    chain: samplers.Chain  # what it computes, which may be only a part of what was asked
    run: Callable[[], torch.Tensor]
    as_logits: Callable[[torch.Tensor], torch.Tensor] = lambda result: result


def transformers(chain: samplers.Chain, logits: torch.Tensor, history: torch.Tensor) -> Bound:
    import transformers as library

    counterparts = {
        samplers.Temperature: lambda s: library.TemperatureLogitsWarper(float(s.t)),
        samplers.TopK: lambda s: library.TopKLogitsWarper(s.k),
        samplers.TopP: lambda s: library.TopPLogitsWarper(s.p),
        samplers.MinP: lambda s: library.MinPLogitsWarper(s.p),
        samplers.Typical: lambda s: library.TypicalLogitsWarper(s.p),
        samplers.RepetitionPenalty: lambda s: library.RepetitionPenaltyLogitsProcessor(s.penalty),
    }
    if any(type(sampler) not in counterparts for sampler in chain):
        raise NotImplementedError
    processors = [counterparts[type(sampler)](sampler) for sampler in chain]

    def run() -> torch.Tensor:
        scores = logits
        for processor in processors:
            scores = processor(history, scores)
        return scores

    return Bound(chain, run)


def vllm(chain: samplers.Chain, logits: torch.Tensor, history: torch.Tensor) -> Bound:
    part, k, p = _top_k_and_top_p(chain, logits)
    return Bound(part, functools.partial(_vllm_kernel().apply_top_k_top_p_triton, logits, k, p))


@functools.cache
def _vllm_kernel() -> ModuleType:
    """Return the installed module, or else the copy that `--fetch` made, with vLLM mocked."""
    if not missing(["vllm"]):
        return importlib.import_module(f"vllm.v1.sample.ops.{VLLM_KERNEL.stem}")
    import triton

    stand_in = mock.Mock(triton=triton, tl=triton.language)
    stand_in.current_platform.is_rocm.return_value = False
    names = "platforms", "triton_utils", "model_executor.warmup.jit_warmup_triton_helper"
    spec = importlib.util.spec_from_file_location(VLLM_KERNEL.stem, VLLM_KERNEL)
    module = importlib.util.module_from_spec(spec)
    stand_ins = {f"vllm.{name}": stand_in for name in names}
    sys.modules.update(stand_ins)
    try:
        spec.loader.exec_module(module)
    finally:
        for name in stand_ins:
            del sys.modules[name]
    return module


def flashinfer(chain: samplers.Chain, logits: torch.Tensor, history: torch.Tensor) -> Bound:
    from flashinfer.sampling import top_k_mask_logits, top_p_renorm_probs

    part, k, p = _top_k_and_top_p(chain, logits)

    def run() -> torch.Tensor:
        masked = logits if k is None else top_k_mask_logits(logits, k)
        return top_p_renorm_probs(masked.softmax(-1), p)

    return Bound(part, run, lambda probabilities: logits.where(probabilities > 0, -torch.inf))


def _top_k_and_top_p(chain: samplers.Chain, logits: torch.Tensor) -> tuple:
    """Those two samplers alone, and their arguments for each row."""
    by_type = {type(sampler): sampler for sampler in chain}
    top_k, top_p = by_type.get(samplers.TopK), by_type.get(samplers.TopP)
    # Without its temperature, a lone top-p would keep a very different share of the row.
    if top_p is None or (top_k is None and samplers.Temperature in by_type):
        raise NotImplementedError
    p = logits.new_full((len(logits),), top_p.p)
    if top_k is None:
        return samplers.Chain(top_p), None, p
    return samplers.Chain(top_k, top_p), torch.full_like(p, top_k.k, dtype=torch.int32), p


ALL = {"transformers": transformers, "vLLM": vllm, "FlashInfer": flashinfer}
