"""For plugin packages: modules that need an extra are imported on first use."""

import importlib
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any

from samplers.errors import SamplerError

__all__ = ["MissingExtraError", "lazy_names", "load"]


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


def lazy_names(
    package: dict[str, Any], modules: Mapping[str, str], load: Callable[[str], ModuleType]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a package that imports each name on first use.

    `package` is its globals, and `modules` gives the module of each name.
    """

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        return getattr(load(modules[name]), name)

    return find, lambda: [*package, *modules]
