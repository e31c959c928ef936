"""The entry point that each of SGLang's processes calls. It imports nothing that may have moved."""

import logging
import os
import pkgutil
from collections.abc import Callable
from typing import Any

from samplers import SamplerError

SUPPORTED = "SGLang 1.0.1 and later"

_log = logging.getLogger("samplers.sglang")

_FRONT = "managers.tokenizer_manager.TokenizerManager"
_INTAKE = f"{_FRONT}._create_tokenized_object"
_SCHEDULER = "managers.scheduler.Scheduler"
_PREWARM = "model_executor.model_runner.ModelRunner.prewarm_sampling"
_LAUNCH = "sampling.sampling_batch_info.SamplingBatchInfo.set_launch_state"
_LOOK_UP = "sampling.custom_logit_processor.CustomLogitProcessor.from_str"
# What else the adapter relies on, beyond the names that it imports.
_RELIED_ON = (
    "managers.io_struct.TokenizedGenerateReqInput.filler_seed",
    "managers.req.Req.request_finish",
    "sampling.custom_logit_processor.CustomLogitProcessor.supports_uncommitted_output_ids",
    "sampling.sampling_batch_info.SamplingFacts.custom_logit_processor",
    "sampling.sampling_batch_info.SamplingFacts.need_top_k",
)


def register() -> None:
    """All the hooks or none: SGLang would skip one that has moved, and sample without the chain."""
    try:
        from samplers_sglang import front, worker

        hooks: dict[str, tuple[str, Callable[..., Any]]] = {
            f"{_FRONT}.__init__": ("AFTER", front.start),
            _INTAKE: ("AFTER", front.take_in),
            f"{_SCHEDULER}.init_tokenizer": ("AFTER", worker.open_books),
            _PREWARM: ("AFTER", worker.warm_up),
            f"{_SCHEDULER}.__init__": ("AFTER", worker.start),
            f"{_SCHEDULER}.on_idle": ("AFTER", worker.rest),
            _LAUNCH: ("AFTER", worker.launch),
            _LOOK_UP: ("AROUND", worker.look_up),
        }
        for target in (*hooks, *_RELIED_ON):
            resolve(target)
    except Exception as error:
        _log.error("samplers runs no chain here. It supports %s; found: %r", SUPPORTED, error)
        hooks = {_INTAKE: ("AFTER", _refuse)}
    for target, (kind, function) in hooks.items():
        hook(target, kind, function)


def resolve(target: str) -> Any:
    return pkgutil.resolve_name(f"sglang.srt.{target}")


def hook(target: str, kind: str, function: Callable[..., Any]) -> None:
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register(f"sglang.srt.{target}", function, HookType[kind])


def _refuse(request: Any, *_: Any, **__: Any) -> None:
    """Refuse a request for a chain, and any request if the operator's config cannot be applied."""
    from samplers_sglang.marks import settings_in

    params = getattr(getattr(request, "sampling_params", None), "custom_params", None)
    if os.environ.get("SAMPLERS_CONFIG") or settings_in(
        params, getattr(request, "custom_logit_processor", None)
    ):
        raise SamplerError(f"This server cannot run a chain: samplers supports {SUPPORTED}.")
