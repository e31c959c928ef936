"""Runs a chain of samplers inside mlx-lm, lazily and with no torch."""

from typing import TYPE_CHECKING, Any

from samplers_mlx.extra import load

if TYPE_CHECKING:
    from samplers_mlx.kwargs import generate_kwargs, insert_kwargs
    from samplers_mlx.sampler import make_sampler

__all__ = ["generate_kwargs", "insert_kwargs", "make_sampler"]

if not TYPE_CHECKING:  # or checkers would accept any name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(load("sampler" if name == "make_sampler" else "kwargs"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
