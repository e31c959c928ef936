"""Decides whether the `triton` backend may take some logits, importing Triton only if it might."""

from __future__ import annotations

import os

from samplers.arrays import Array, Ops, dtype_name
from samplers.backends.faults import Fault, fault_of


def refusal(xp: Ops, logits: Array) -> str | None:
    """Return why the backend cannot take these logits, if it cannot."""
    device = getattr(getattr(logits, "device", None), "type", None)
    # The interpreter runs on the host, where it could not follow the kernels' device addresses.
    if device != ("cpu" if is_interpreted() else "cuda"):
        return "takes only CUDA tensors, or CPU tensors under TRITON_INTERPRET=1"
    if dtype_name(logits) == "float64":
        return "does not compute in float64"
    try:
        from samplers.backends.triton.runner import TritonRunner
    except Exception as error:  # it is missing, broken, or too old
        return Fault(f"needs Triton 3.5 or later ({type(error).__name__}: {str(error)[:200]})")
    return None if is_interpreted() else fault_of(TritonRunner, xp, logits)


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"
