"""How primitives run. This module registers the built-in backends and chooses among all."""

from collections.abc import Callable, Sequence

from samplers import hooks
from samplers.arrays import Array, Ops, dtype_name
from samplers.backends import triton_support
from samplers.backends.draw_state import Memory, remembering
from samplers.backends.interface import Backend, Plan, Row
from samplers.errors import SamplerError, quote, suggestion


@hooks.hookimpl
def register_backends(register: Callable[..., None]) -> None:
    register("array", Backend(_array_plan, refusal=lambda xp, logits: None, priority=0))
    register("cpu", Backend(_cpu_plan, _cpu_refusal, priority=2))
    register("triton", Backend(_triton_plan, triton_support.refusal, priority=1))


def check_name(name: str | None) -> None:
    if name is not None and (not isinstance(name, str) or name not in hooks.backends()):
        raise SamplerError(
            f"Unknown backend {quote(name)}.{suggestion(name, hooks.backends())} "
            f"Use {', '.join(hooks.backends())}, or None for the fastest."
        )


def choose(name: str | None, xp: Ops, logits: Array) -> Backend:
    known = hooks.backends()
    if name is None:
        ranked = sorted(known.values(), key=lambda backend: -backend.priority)
        return next(backend for backend in ranked if not backend.refusal(xp, logits))
    if reason := known[name].refusal(xp, logits):
        raise SamplerError(f"The {name} backend {reason}. Pass backend=None to use one that can.")
    return known[name]


def _array_plan(xp: Ops, rows: Sequence[Row], logits: Array, memory: Memory) -> Plan:
    from samplers.backends.array.plan import ArrayPlan

    return remembering(ArrayPlan(xp, rows), xp, rows, memory)


def _cpu_plan(xp: Ops, rows: Sequence[Row], logits: Array, memory: Memory) -> Plan:
    from samplers.backends.cpu.runner import CpuPlan

    return remembering(CpuPlan(xp, rows, logits), xp, rows, memory)


def _triton_plan(xp: Ops, rows: Sequence[Row], logits: Array, memory: Memory) -> Plan:
    from samplers.backends.triton.runner import TritonPlan

    return TritonPlan(xp, rows, logits, memory)


def _cpu_refusal(xp: Ops, logits: Array) -> str | None:
    if not xp.on_host:
        return f"cannot read logits on the device {getattr(logits, 'device', 'of MLX')}"
    return "does not compute in float64" if dtype_name(logits) == "float64" else None
