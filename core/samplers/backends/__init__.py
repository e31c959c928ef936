"""Registers the built-in backends, which run primitives, and chooses among all backends."""

import os
from collections.abc import Callable

from samplers import hooks, limits
from samplers import primitives as p
from samplers.arrays import Array, Ops, dtype_name
from samplers.backends import faults, triton_support
from samplers.backends.interface import Backend, Runner
from samplers.backends.workspace import Workspace
from samplers.errors import SamplerError, quote, suggestion


@hooks.hookimpl
def register_backends(register: Callable[..., None]) -> None:
    register("array", Backend(_start_array, refusal=lambda xp, logits: None, priority=0))
    register("cpu", Backend(_start_cpu, _cpu_refusal, priority=2, lacks=_lacks_on_cpu))
    register("triton", Backend(_start_triton, triton_support.refusal, 1, _lacks_on_triton))
    # It ranks under `array`, and so runs only by name, until its kernel has passed `ci/gpu`.
    register("cuda", Backend(_start_cuda, _cuda_refusal, -1, _lacks_on_cuda, True))


def chosen_name(name: str | None) -> str | None:
    """Return the name that is given or, for None, any in `SAMPLERS_BACKEND`. It must be known."""
    source = "" if name is not None else " in SAMPLERS_BACKEND"
    name = name if name is not None else os.environ.get("SAMPLERS_BACKEND") or None
    if name is not None and (not isinstance(name, str) or name not in hooks.backends()):
        raise SamplerError(
            f"Unknown backend {quote(name)}{source}.{suggestion(name, hooks.backends())} "
            f"Use {', '.join(hooks.backends())}, or {'none' if source else None} for the fastest."
        )
    return name


def choose(name: str | None, xp: Ops, logits: Array) -> Backend:
    """Return the backend of that name, or for None the fastest that takes these logits."""
    known: dict[str, Backend] = hooks.backends()
    if name is None:
        return known[_fastest(known, xp, logits)]
    if reason := known[name].refusal(xp, logits):
        is_from_variable = name == os.environ.get("SAMPLERS_BACKEND")
        fix = "Unset SAMPLERS_BACKEND" if is_from_variable else "Pass backend=None"
        raise SamplerError(f"The {name} backend {reason}. {fix} to use one that can.")
    return known[name]


def _fastest(known: dict[str, Backend], xp: Ops, logits: Array) -> str:
    broken = {}
    for name in sorted(known, key=lambda name: -known[name].priority):
        if not (reason := known[name].refusal(xp, logits)):
            break
        if isinstance(reason, faults.Fault):
            broken[name] = reason
    for other, fault in broken.items():
        faults.warn_of(fault, other, name, logits.device)
    return name


def _lacks_on_cpu(step: p.Primitive) -> bool:
    return isinstance(step, p.Call)


def _lacks_on_cuda(step: p.Primitive) -> bool:
    return isinstance(step, p.Call | p.KeepCurvature)


def _lacks_on_triton(step: p.Primitive) -> bool:
    if isinstance(step, p.HistoryEdit):
        is_long = getattr(step, "length", 0) >= limits.SEQUENCE
        return step.prompt_only or is_long or len(getattr(step, "protected", ())) > 0
    has_no_kernel = isinstance(step, p.Gate | p.Force | p.Ramp | p.BiasPhrases | p.Filter | p.Keyed)
    return has_no_kernel or _lacks_on_cuda(step)


def _start_array(xp: Ops, logits: Array, workspace: Workspace) -> Runner:
    from samplers.backends.array.runner import ArrayRunner

    return ArrayRunner(xp, logits, workspace)


def _start_cpu(xp: Ops, logits: Array, workspace: Workspace) -> Runner:
    from samplers.backends.cpu.runner import CpuRunner

    return CpuRunner(xp, logits, workspace)


def _start_triton(xp: Ops, logits: Array, workspace: Workspace) -> Runner:
    from samplers.backends.triton.runner import TritonRunner

    return TritonRunner(xp, logits, workspace)


def _start_cuda(xp: Ops, logits: Array, workspace: Workspace) -> Runner:
    from samplers.backends.cuda.runner import CudaRunner

    return CudaRunner(xp, logits, workspace)


def _cuda_refusal(xp: Ops, logits: Array) -> str | None:
    from samplers.backends.cuda.support import refusal

    return refusal(xp, logits)


def _cpu_refusal(xp: Ops, logits: Array) -> str | None:
    if not xp.on_host:
        return f"cannot read logits on the device {getattr(logits, 'device', 'of MLX')}"
    return "does not compute in float64" if dtype_name(logits) == "float64" else None
