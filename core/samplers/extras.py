"""For plugin packages: modules that need an extra are imported on first use."""

import importlib
from collections.abc import Collection
from types import ModuleType

from samplers.errors import SamplerError


class MissingExtraError(SamplerError, ImportError):
    """A package that one of the extras installs is missing."""


def load(module: str, extra: str, packages: Collection[str]) -> ModuleType:
    """Import `module`, or say which extra brings the one of `packages` that it lacks."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in packages:
            raise
        raise MissingExtraError(
            f"{error.name} is not installed. Install samplers with its {extra} extra: "
            f"pip install '.[{extra}]' in a clone, or "
            f"pip install 'samplers[{extra}] @ git+URL' with the repository's URL."
        ) from None
