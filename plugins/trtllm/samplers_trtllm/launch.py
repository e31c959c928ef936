"""Tells `samplers serve` how to start TensorRT-LLM. It imports no engine."""

from collections.abc import Callable
from typing import Any

from samplers import hookimpl


@hookimpl
def register_servers(register: Callable[..., None]) -> None:
    register("trtllm", "tensorrt_llm", _command)


def _command(launch: Any) -> list[str]:
    address = "--host", launch.host, "--port", str(launch.port)
    return ["-m", "samplers_trtllm.server", launch.model, *address, *launch.arguments]
