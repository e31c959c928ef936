"""Runs a chain of samplers inside mlx-lm, lazily and with no torch."""

from typing import TYPE_CHECKING

from samplers.toolkit import extras
from samplers_mlx.extra import load

if TYPE_CHECKING:
    from samplers_mlx.kwargs import generate_kwargs, insert_kwargs
    from samplers_mlx.sampler import make_sampler

__all__ = ["generate_kwargs", "insert_kwargs", "make_sampler"]

_MODULES = {"generate_kwargs": "kwargs", "insert_kwargs": "kwargs", "make_sampler": "sampler"}

if not TYPE_CHECKING:  # or checkers would accept any name
    __getattr__, __dir__ = extras.lazy_names(globals(), _MODULES, load)
