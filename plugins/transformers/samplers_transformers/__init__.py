"""Runs a chain of samplers inside Hugging Face transformers' `generate`."""

from typing import TYPE_CHECKING

from samplers.toolkit import extras
from samplers_transformers.extra import load

if TYPE_CHECKING:
    from samplers_transformers.jumping import jump_forward
    from samplers_transformers.kwargs import generate_kwargs
    from samplers_transformers.processor import Processor
    from samplers_transformers.wrapping import Wrapped

__all__ = ["Processor", "Wrapped", "generate_kwargs", "jump_forward"]

# Loading the entry point imports this package, so torch and transformers wait for first use.
_MODULES = {
    "Processor": "processor",
    "Wrapped": "wrapping",
    "generate_kwargs": "kwargs",
    "jump_forward": "jumping",
}

if not TYPE_CHECKING:  # or checkers would accept any name
    __getattr__, __dir__ = extras.lazy_names(globals(), _MODULES, load)
