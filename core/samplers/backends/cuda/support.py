"""Decides whether the `cuda` backend may take some logits."""

from __future__ import annotations

from samplers.arrays import Array, Ops, dtype_name
from samplers.backends.cuda.source import LARGEST_VOCABULARY
from samplers.backends.faults import fault_of


def refusal(xp: Ops, logits: Array) -> str | None:
    """Return why the backend cannot take these logits, if it cannot."""
    if not hasattr(logits, "is_cuda"):
        return "takes only torch's tensors on an NVIDIA GPU"
    from samplers.backends.cuda import gpu, runner

    if not gpu.is_nvidia(logits.device):
        return "takes only torch's tensors on an NVIDIA GPU"
    if dtype_name(logits) == "float64":
        return "does not compute in float64"
    if logits.shape[1] > LARGEST_VOCABULARY:
        return f"takes at most {LARGEST_VOCABULARY:,} tokens a row"
    fault = fault_of(runner.CudaRunner, xp, logits)
    return fault or fault_of(runner.start_without_teams, xp, logits)
