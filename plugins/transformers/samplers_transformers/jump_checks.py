"""Checks that a `generate` call can use `jump_forward`."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from transformers import DynamicCache, GenerationMixin
from transformers.integrations import is_deepspeed_zero3_enabled, is_fsdp_managed_module

from samplers import SamplerError
from samplers_transformers.processor import Processor

_GENERATE = inspect.unwrap(GenerationMixin.generate).__code__
_OUTPUTS = "output_logits", "output_attentions", "output_hidden_states"


class CannotJumpError(SamplerError):
    """Raised before the first token, so a caller can fall back on plain decoding."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"jump_forward {reason}. Without custom_generate, a grammar still holds.")


def arguments_of_generate() -> Mapping[str, Any]:
    """Return the local variables of the `generate` call in progress.

    transformers passes neither `streamer` nor `assistant_model` to a `custom_generate`.

    Only its frame has them. A streamer that was never ended would block its reader for good.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not _GENERATE:
        frame = frame.f_back
    if frame is None:
        raise SamplerError("Pass jump_forward to model.generate, as custom_generate=jump_forward.")
    return dict(frame.f_locals)


def check(model: Any, config: Any, arguments: Mapping[str, Any], cache: Any) -> None:
    mode = config.get_generation_mode(arguments["assistant_model"]).value
    if mode not in ("sample", "greedy_search") or arguments["assistant_model"] is not None:
        what = "beams" if config.num_beams > 1 else mode.replace("_", " ")
        raise CannotJumpError(f"cannot be combined with {what}")
    if model.config.is_encoder_decoder:
        raise CannotJumpError("cannot run an encoder-decoder model")
    if _is_recurrent(model, cache):
        raise CannotJumpError("cannot run a model with recurrent layers")
    if not config.use_cache or not isinstance(cache, DynamicCache):
        raise CannotJumpError('needs use_cache=True and cache_implementation="dynamic"')
    if arguments["model_input_name"] != "input_ids":
        raise CannotJumpError(f"needs input_ids, not {arguments['model_input_name']}")
    if config.prefill_chunk_size is not None and not hasattr(model, "_prefill"):
        raise CannotJumpError("needs transformers 5 for prefill_chunk_size")
    for name in _OUTPUTS:
        if config.return_dict_in_generate and getattr(config, name):
            raise CannotJumpError(f"cannot give {name}, since some steps have no forward pass")
    if arguments["synced_gpus"] or is_deepspeed_zero3_enabled() or is_fsdp_managed_module(model):
        raise CannotJumpError("cannot keep ranks in step, as synced_gpus, FSDP and ZeRO-3 need")


def find_processor(processors: Iterable[Any]) -> Processor:
    """Return our last processor, since the chain of `generate_kwargs` follows the caller's own."""
    ours = [processor for processor in processors if isinstance(processor, Processor)]
    if not ours:
        raise SamplerError(
            "jump_forward found no chain. Pass **generate_kwargs(chain, tokenizer) as well."
        )
    return ours[-1]


def _is_recurrent(model: Any, cache: Any) -> bool:
    """Return whether the model has recurrent layers.

    Some of them mistake several tokens for a new prompt, and reset their state.
    """
    return (
        getattr(model, "_is_stateful", False)  # transformers 4
        or any(getattr(cache, "is_linear", ()))
        or model.config.model_type == "recurrent_gemma"  # its state is not in the cache
    )
