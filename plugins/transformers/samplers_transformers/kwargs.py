"""`generate_kwargs`: replaces the sampling of `generate` with a chain."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from transformers import GenerationConfig, LogitsProcessorList

from samplers import SamplerError
from samplers.toolkit import EndTokens, refuse_memory
from samplers_transformers.job import Chains, Job, Seeds
from samplers_transformers.processor import Processor

# Loose keywords, because the engine refills such values inside a `GenerationConfig` from the model.
# Lengths and suppressed or forced tokens are part of a model's format, and stay. So does a
# watermark, which is the operator's choice.
_NEUTRAL = {
    "num_beams": 1,
    # These would act before the chain,
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "sequence_bias": None,
    "bad_words_ids": None,
    "exponential_decay_length_penalty": None,
    "guidance_scale": None,
    "remove_invalid_values": False,
    # and these after it.
    "temperature": 1.0,
    "top_p": 1.0,
    "min_p": None,
    "top_h": None,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "renormalize_logits": False,
}
_SAMPLING = {"do_sample": True, "top_k": 0}
# Here `top_k=0` draws a warning. Without it, a model's `penalty_alpha` starts contrastive search.
_ARGMAX = {"do_sample": False, "penalty_alpha": None}
# Each of these makes the engine draft tokens ahead and take some of them back.
_DRAFTING = "assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "use_mtp"


def generate_kwargs(
    chain: Chains,
    tokenizer: Any,
    *,
    seed: Seeds = None,
    attention_mask: Any = None,
    end_tokens: EndTokens = None,
    **overrides: Any,
) -> dict[str, Any]:
    """Return keywords for `generate` or a pipeline call that run `chain` and no other sampling.

    They can be reused, shared between threads, copied and compared.

    `chain` and `seed` are each one value or a list with one per prompt. Without a seed the engine
    draws, from torch's global generator. `attention_mask` tells padding from text; without it, the
    leading pad tokens of each prompt are skipped. `end_tokens` are the ids on which the engine
    stops: by default an `eos_token_id` among the overrides or in their `generation_config`, or else
    the tokenizer's. The model's own `generation_config` cannot be seen from here.

    `overrides` are further keywords for `generate`, such as `num_beams`, and replace ours. A
    `logits_processor` among them runs before the chain. Beams and drafts are refused for a chain
    with memory.
    """
    _refuse_paged_cache(overrides)
    if end_tokens is None:
        end_tokens = _setting("eos_token_id", overrides)
    beams = overrides.get("num_beams")
    job = Job.checked(
        chain, tokenizer, seed, attention_mask, end_tokens, 1 if beams is None else beams
    )
    _refuse_drafts_with_memory(job, overrides)
    do_sample = bool(overrides.get("do_sample", not all(one.greedy for one in job.chains)))
    ours = Processor._for_job(dataclasses.replace(job, do_sample=do_sample))
    processors = _FreshProcessors([*(overrides.get("logits_processor") or ()), ours])
    return {**_neutral(do_sample), **overrides, "logits_processor": processors}


class _FreshProcessors(LogitsProcessorList):  # type: ignore[misc]
    """Gives each `generate` an unused `Processor`.

    Nothing tells a processor that a new `generate` has begun, but each one copies the list that it
    is given, by iterating over it.
    """

    def __iter__(self) -> Iterator[Any]:
        for processor in super().__iter__():
            is_ours = type(processor) is Processor
            yield Processor._for_job(processor._job) if is_ours else processor


@functools.cache
def _neutral(do_sample: bool) -> dict[str, Any]:
    # A keyword that this version of the engine lacks would be passed on to the model's `forward`.
    known = vars(GenerationConfig())
    values = {**(_SAMPLING if do_sample else _ARGMAX), **_NEUTRAL}
    return {name: value for name, value in values.items() if name in known}


def _setting(name: str, overrides: dict[str, Any]) -> Any:
    """Return a setting of the call. As in transformers, a keyword overrides `generation_config`."""
    return overrides.get(name, getattr(overrides.get("generation_config"), name, None))


def _refuse_drafts_with_memory(job: Job, overrides: dict[str, Any]) -> None:
    for name in _DRAFTING:
        value = _setting(name, overrides)
        if value is not None and value is not False:
            refuse_memory(job.chains, f"speculative decoding ({name})", f"Leave out {name}")


def _refuse_paged_cache(overrides: dict[str, Any]) -> None:
    if _setting("cache_implementation", overrides) == "paged":
        raise SamplerError(
            'cache_implementation="paged" never calls a logits processor, so the chain would not '
            "run. Use another cache."
        )
