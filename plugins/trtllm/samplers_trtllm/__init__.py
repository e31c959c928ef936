"""Runs chains of samplers inside TensorRT-LLM, as logits post-processors."""

from typing import TYPE_CHECKING, Any

from samplers import extras

if TYPE_CHECKING:
    from samplers_trtllm.callbacks import BatchedPostProcessor, logits_post_processor_map
    from samplers_trtllm.llm_api import sampling_params

__all__ = ["BatchedPostProcessor", "logits_post_processor_map", "sampling_params"]

if not TYPE_CHECKING:  # or checkers would accept any name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "llm_api" if name == "sampling_params" else "callbacks"
        return getattr(extras.load(f"{__name__}.{module}", "trtllm", ["torch"]), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
