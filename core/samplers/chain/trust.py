"""Lets a server's workers skip the slow checks that its front end has already made."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

_is_checked = contextvars.ContextVar("samplers_is_checked", default=False)


@contextlib.contextmanager
def already_checked() -> Iterator[None]:
    """Declare that the samplers built in this block have passed their checks elsewhere."""
    token = _is_checked.set(True)
    try:
        yield
    finally:
        _is_checked.reset(token)


def is_already_checked() -> bool:
    """Return whether a sampler that is being built may skip its slow checks."""
    return _is_checked.get()
