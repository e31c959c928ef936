"""The entry point. It is imported whenever samplers is used, so it imports no engine."""

from collections.abc import Callable
from typing import Any

from samplers import hookimpl
from samplers_mlx.extra import load


@hookimpl
def register_engines(register: Callable[..., None]) -> None:
    register("mlx", _generate)


def _generate(prompt: str, **options: Any) -> Any:
    return load("completion").generate(prompt, **options)
