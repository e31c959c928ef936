"""The samplers that chain text can name."""

import functools
import inspect
import re
from typing import TypeVar

from samplers import hooks
from samplers.chain.arguments import check_class
from samplers.chain.sampler import Sampler
from samplers.errors import SamplerError, quote

_Class = TypeVar("_Class", bound=type[Sampler])

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_registered: dict[str, type[Sampler]] = {}  # by `register`, and not by a plugin
_revision = 0


@functools.cache
def known_samplers() -> dict[str, type[Sampler]]:
    """Return the samplers of the plugins and of `register`, by their names in chain text."""
    installed = hooks.collect("register_samplers", _named)
    return installed | {name: cls for name, cls in _registered.items() if name not in installed}


def revision() -> int:
    """Return a number that changes whenever a name comes to stand for another class."""
    return _revision


def register(cls: _Class) -> _Class:
    """Give a sampler its name in chain text, in this process, and return the class.

    It works as a decorator. A later class of the same name replaces it, as when a notebook's cell
    runs again. The name of a built-in or installed sampler is refused.
    """
    global _revision
    if not (isinstance(cls, type) and issubclass(cls, Sampler)):
        raise SamplerError(f"register takes a subclass of samplers.Sampler; got {quote(cls)}.")
    check_class(cls)
    if inspect.isabstract(cls):
        raise SamplerError(f"{cls.__name__} must define lower(self, vocabulary).")
    name, known = cls.text_name, known_samplers()
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise SamplerError(f"{cls.__name__}.text_name must be an ASCII identifier; got {name!r}.")
    holder = known.get(name)
    if holder is cls:
        return cls
    if holder is not None and holder is not _registered.get(name):
        raise SamplerError(
            f"The name {name!r} is taken by {holder.__module__}.{holder.__qualname__}, which is "
            "built in or installed. Rename the class, or set its text_name."
        )
    _registered[name] = known[name] = cls
    _revision += 1
    return cls


def _named(sampler: type[Sampler]) -> tuple[str, type[Sampler]]:
    check_class(sampler)
    return sampler.text_name, sampler
