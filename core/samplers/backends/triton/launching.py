"""Launches kernels. Triton's own way to find a compiled one takes far longer than a step runs."""

from __future__ import annotations

from typing import Any

from samplers.backends.triton import layout

_compiled: dict[tuple[Any, ...], Any] = {}


def options_for(kernel: Any) -> dict[str, Any]:
    # Left to itself, ptxas may spill registers in order to fit more programs at once.
    # With fused multiply-adds, threads that each compute one pivot or sum may round it differently.
    warps = layout.WARPS.get(kernel.fn.__name__, 8)
    return {"num_warps": warps, "maxnreg": min(255, 2048 // warps), "enable_fp_fusion": False}


def launch(kernel: Any, grid: tuple[int, ...], *args: Any) -> None:
    """The first of `args` is a tensor, and all tensors are on the current device."""
    values, key = addresses_and_key(kernel, args)
    if compiled := _compiled.get(key):
        compiled[(*grid, 1, 1)[:3]](*values)
    else:
        _compiled[key] = kernel[grid](*args, **options_for(kernel))  # None in the interpreter


def addresses_and_key(kernel: Any, args: tuple[Any, ...]) -> tuple[list[int], tuple[Any, ...]]:
    """The key has all on which Triton may specialise a kernel."""
    values, key = [], [kernel.fn, args[0].device]
    for value in args:
        if type(value) is int:
            key.append(value if value < 2 else (value % 16 == 0, value < 2**31))
        elif hasattr(value, "data_ptr"):
            dtype, value = value.dtype, value.data_ptr()
            key += dtype, value % 16 == 0
        else:
            key.append(value)
        values.append(value)
    return values, tuple(key)
