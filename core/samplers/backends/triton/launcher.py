"""Launches compiled kernels directly. Triton's own look-up takes longer than most of them run."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
import triton

from samplers.backends.triton import layout


def options() -> dict[str, Any]:
    """Return the compiler's options for the current target."""
    # With fused multiply-adds, threads that each compute one pivot or sum may round it differently.
    chosen = {"num_warps": layout.WARPS, "enable_fp_fusion": False}
    # Left to itself, ptxas may spill registers in order to fit more programs at once. AMD's
    # compiler refuses that option.
    is_nvidia = triton.runtime.driver.active.get_current_target().backend == "cuda"
    return {**chosen, "maxnreg": 255} if is_nvidia else chosen


class Pointer(int):
    """A tensor's address, which a launch passes on as it is, and the tensor."""

    tensor: torch.Tensor

    def __new__(cls, tensor: torch.Tensor) -> Pointer:
        pointer = super().__new__(cls, tensor.data_ptr())
        pointer.tensor = tensor
        return pointer


@dataclasses.dataclass
class _StandIn:
    """A stand-in for a tensor, with all that Triton's compiler asks of one."""

    dtype: torch.dtype
    address: int

    def data_ptr(self) -> int:
        return self.address


class Launcher:
    """The kernels for one device and dtype, in one of two variants.

    They are *aligned* if the logits' address, their row stride and the vocabulary are all multiples
    of 16. The other variant takes any logits, so nothing else about a step compiles a kernel.
    """

    def __init__(self, device: int, dtype: torch.dtype, is_aligned: bool) -> None:
        self._device, self._is_aligned = device, is_aligned
        self._compiled: dict[Any, tuple[Any, ...]] = {}

    def __call__(
        self, kernel: Any, rows: int, chunks: int, stream: int, args: Sequence[int]
    ) -> None:
        if (found := self._compiled.get(kernel.fn)) is None:
            compiled = self.compile(kernel, args)
            # Reading `run` loads the kernel, and so must come before `function`.
            found = compiled.run, compiled.function, compiled.packed_metadata, compiled
            self._compiled[kernel.fn] = found
        run, function, metadata, _ = found
        run(rows, chunks, 1, stream, function, metadata, None, None, None, *args)

    def compile(self, kernel: Any, args: Sequence[int]) -> Any:
        """Compile for arguments that Triton can tell nothing of but the variant's alignment."""
        size = 48 if self._is_aligned else 51
        general: list[Any] = []
        for name, value in zip(kernel.arg_names, args, strict=True):
            if isinstance(value, Pointer):
                is_aligned = self._is_aligned or name != "logits"
                general.append(_StandIn(value.tensor.dtype, 16 if is_aligned else 4))
            else:
                general.append(size if name in ("vocab", "row_stride") else 3)
        return kernel.run(*general, grid=(1,), warmup=True, **options())


launcher_for = functools.cache(Launcher)


def interpret(kernel: Any, rows: int, chunks: int, stream: int, args: Sequence[int]) -> None:
    """Run a kernel in Triton's interpreter, which compiles nothing and takes tensors."""
    kernel[rows, chunks](*(arg.tensor if isinstance(arg, Pointer) else arg for arg in args))
