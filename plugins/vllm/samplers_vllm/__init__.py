"""Runs a chain of samplers for each request inside vLLM."""

from typing import TYPE_CHECKING, Any

from samplers import extras

if TYPE_CHECKING:
    from samplers_vllm.middleware import Middleware
    from samplers_vllm.params import sampling_params
    from samplers_vllm.processor import Processor

__all__ = ["Middleware", "Processor", "sampling_params"]

_MODULES = {"Middleware": "middleware", "Processor": "processor", "sampling_params": "params"}

if not TYPE_CHECKING:  # or checkers would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = f"{__name__}.{_MODULES[name]}"
        return getattr(extras.load(module, "vllm", ["vllm", "torch", "fastapi"]), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
