"""Lets threads share an object, one call at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


def locked(method: _Method) -> _Method:
    """Make a method hold its object's `_lock` while it runs."""

    @functools.wraps(method)
    def holding_the_lock(self: Any, *args: Any, **kwargs: Any) -> Any:
        # On one line, so that an interrupt from a debugger cannot come before the release.
        with self._lock: return method(self, *args, **kwargs)  # noqa: E701  # fmt: skip

    return cast(_Method, holding_the_lock)
