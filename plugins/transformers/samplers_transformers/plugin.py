"""Registers the engine. Every use of samplers imports this module, so it must not import torch."""

from collections.abc import Callable
from typing import Any

from samplers import hookimpl
from samplers_transformers.extra import load


@hookimpl
def register_engines(register: Callable[..., None]) -> None:
    register("transformers", _generate)


def _generate(prompt: str, **options: Any) -> Any:
    return load("completion").generate(prompt, **options)
