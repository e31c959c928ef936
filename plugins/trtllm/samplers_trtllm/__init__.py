"""Runs chains of samplers inside TensorRT-LLM, as logits post-processors."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from samplers.toolkit import extras

if TYPE_CHECKING:
    from samplers_trtllm.callbacks import BatchedPostProcessor, logits_post_processor_map
    from samplers_trtllm.llm_api import sampling_params

__all__ = ["BatchedPostProcessor", "logits_post_processor_map", "sampling_params"]

_MODULES = {
    "BatchedPostProcessor": "callbacks",
    "logits_post_processor_map": "callbacks",
    "sampling_params": "llm_api",
}


def _load(module: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{module}")
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise extras.MissingExtraError(
            "torch is not installed. No extra brings it, since TensorRT-LLM needs NVIDIA's own "
            "build: install samplers in NVIDIA's container."
        ) from None


if not TYPE_CHECKING:  # or checkers would accept any name
    __getattr__, __dir__ = extras.lazy_names(globals(), _MODULES, _load)
