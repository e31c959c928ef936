"""Runs a chain of samplers for each request inside vLLM."""

from typing import TYPE_CHECKING

from samplers.toolkit import extras

if TYPE_CHECKING:
    from samplers_vllm.middleware import Middleware
    from samplers_vllm.params import sampling_params
    from samplers_vllm.processor import Processor

__all__ = ["Middleware", "Processor", "sampling_params"]

_MODULES = {"Middleware": "middleware", "Processor": "processor", "sampling_params": "params"}

if not TYPE_CHECKING:  # or checkers would accept any name
    __getattr__, __dir__ = extras.lazy_names(
        globals(),
        _MODULES,
        lambda module: extras.load(f"{__name__}.{module}", "vllm", ["vllm", "torch", "fastapi"]),
    )
