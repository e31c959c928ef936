"""Remembers which GPU backends have failed their self-check, and says so once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from samplers.arrays import Array, Ops
from samplers.errors import BackendWarning, warn


class Fault(str):
    """A refusal which says that a backend is broken here, not that the logits are unsuitable."""


_checked: dict[Any, Fault | None] = {}
_reported: set[Any] = set()


def fault_of(runner: Callable[..., Any], xp: Ops, logits: Array) -> Fault | None:
    """Return what the self-check finds for this kind of `Runner`, on such logits."""
    # Each of these may have kernels of its own.
    kind = runner, logits.device, logits.dtype, math.gcd(logits.shape[1], 16)
    if kind not in _checked:
        from samplers.backends.self_check import find_fault

        found = find_fault(runner, xp, logits)
        _checked[kind] = Fault(found) if found else None
    return _checked[kind]


def warn_of(fault: Fault, broken: str, chosen: str, device: Any) -> None:
    """Say that one backend takes the place of another, the first time for a device."""
    if (broken, device) not in _reported:
        _reported.add((broken, device))
        message = f"The {broken} backend {fault}, so the slower {chosen} backend is the default."
        warn(message, BackendWarning)
