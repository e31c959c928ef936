"""How primitives run. This module registers the built-in backends and chooses among all."""

from collections.abc import Callable

from samplers import hooks
from samplers.arrays import Array, Ops, dtype_name
from samplers.backends import triton_support
from samplers.backends.interface import Backend, Runner
from samplers.backends.workspace import Workspace
from samplers.errors import SamplerError, quote, suggestion
from samplers.primitives import Call, KeepCurvature


@hooks.hookimpl
def register_backends(register: Callable[..., None]) -> None:
    register("array", Backend(_start_array, refusal=lambda xp, logits: None, priority=0))
    register("cpu", Backend(_start_cpu, _cpu_refusal, priority=2, lacks=(Call,)))
    register("triton", Backend(_start_triton, triton_support.refusal, 1, (Call, KeepCurvature)))


def check_name(name: str | None) -> None:
    if name is not None and (not isinstance(name, str) or name not in hooks.backends()):
        raise SamplerError(
            f"Unknown backend {quote(name)}.{suggestion(name, hooks.backends())} "
            f"Use {', '.join(hooks.backends())}, or None for the fastest."
        )


def choose(name: str | None, xp: Ops, logits: Array) -> Backend:
    """Return the backend of that name, or for None the fastest that takes these logits."""
    known: dict[str, Backend] = hooks.backends()
    if name is None:
        ranked = sorted(known.values(), key=lambda backend: -backend.priority)
        return next(backend for backend in ranked if not backend.refusal(xp, logits))
    if reason := known[name].refusal(xp, logits):
        raise SamplerError(f"The {name} backend {reason}. Pass backend=None to use one that can.")
    return known[name]


def _start_array(xp: Ops, logits: Array, workspace: Workspace) -> Runner:
    from samplers.backends.array.runner import ArrayRunner

    return ArrayRunner(xp, logits, workspace)


def _start_cpu(xp: Ops, logits: Array, workspace: Workspace) -> Runner:
    from samplers.backends.cpu.runner import CpuRunner

    return CpuRunner(xp, logits, workspace)


def _start_triton(xp: Ops, logits: Array, workspace: Workspace) -> Runner:
    from samplers.backends.triton.runner import TritonRunner

    return TritonRunner(xp, logits, workspace)


def _cpu_refusal(xp: Ops, logits: Array) -> str | None:
    if not xp.on_host:
        return f"cannot read logits on the device {getattr(logits, 'device', 'of MLX')}"
    return "does not compute in float64" if dtype_name(logits) == "float64" else None
