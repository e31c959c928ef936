"""Decides whether the `triton` backend may take some logits, importing Triton only if it might."""

from __future__ import annotations

import os
import warnings
from typing import Any

from samplers.arrays import Array, Ops, dtype_name
from samplers.errors import BackendWarning

_faults: dict[Any, str | None] = {}


def refusal(xp: Ops, logits: Array) -> str | None:
    device = getattr(getattr(logits, "device", None), "type", None)
    # The interpreter runs on the host, where it could not follow the kernels' device addresses.
    if device != ("cpu" if is_interpreted() else "cuda"):
        return "takes only CUDA tensors, or CPU tensors under TRITON_INTERPRET=1"
    if dtype_name(logits) == "float64":
        return "does not compute in float64"
    kind = logits.device, logits.dtype, logits.shape[1] % 16 == 0  # each has its own kernels
    if kind not in _faults:
        has_warned = any(fault and other[0] == logits.device for other, fault in _faults.items())
        fault = _faults[kind] = _find_fault(xp, logits, checks=not is_interpreted())
        if fault and not has_warned:
            message = f"The triton backend {fault}, so the slower array backend is the default."
            warnings.warn(message, BackendWarning, stacklevel=2)
    return _faults[kind]


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def _find_fault(xp: Ops, logits: Array, checks: bool) -> str | None:
    try:
        from samplers.backends.triton.self_check import find_fault
    except Exception as error:  # it is missing, broken, or too old
        return f"needs Triton 3.5 or later ({type(error).__name__}: {str(error)[:200]})"
    return find_fault(xp, logits) if checks else None
