"""Imports the modules that need the `mlx` extra."""

from types import ModuleType

from samplers.toolkit import extras


def load(module: str) -> ModuleType:
    try:
        return extras.load(f"samplers_mlx.{module}", "mlx", ["mlx", "mlx_lm", "transformers"])
    except extras.MissingExtraError as error:
        raise extras.MissingExtraError(f"{error} It needs Python 3.11 or later.") from None
