"""Registers the engine. Every use of samplers imports this module, so it must not import MLX."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from samplers import hookimpl
from samplers_mlx.extra import load


@hookimpl
def register_engines(register: Callable[..., None]) -> None:
    register("mlx", _generate, _rank)


def _rank() -> int:
    """Return a rank that makes mlx-lm the default where it is installed and torch is not."""
    has_mlx = find_spec("mlx_lm") and find_spec("transformers")  # it reads tokenizers with that
    return 1 if has_mlx and not find_spec("torch") else -1


def _generate(prompt: str, **options: Any) -> Any:
    return load("completion").generate(prompt, **options)
