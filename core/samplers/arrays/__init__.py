"""`xp`: a small table of array operations, so that code is written once for every array library."""

import sys
from typing import Any

import numpy as np

from samplers.arrays.numpy_ops import Array as Array
from samplers.arrays.numpy_ops import Ops as Ops
from samplers.errors import SamplerError, quote

_DTYPES = ("float32", "float16", "bfloat16", "float64")
NUMPY = Ops()


def ops_for(logits: Any) -> Ops:
    """Return the array operations for the library and device of `logits`, or refuse them."""
    torch, mlx = sys.modules.get("torch"), sys.modules.get("mlx.core")
    if isinstance(logits, np.ndarray):
        xp = NUMPY
    elif torch is not None and isinstance(logits, torch.Tensor):
        from samplers.arrays.torch_ops import ops_on

        xp = ops_on(logits.device)
    elif mlx is not None and isinstance(logits, mlx.array):
        from samplers.arrays.mlx_ops import OPS

        xp = OPS
    else:
        raise SamplerError(
            f"logits must be a NumPy array, a torch tensor or an MLX array; got {quote(logits)}."
        )
    if dtype_name(logits) not in _DTYPES:
        raise SamplerError(
            f"logits must be {', '.join(_DTYPES)}; got {dtype_name(logits)}. Convert them first."
        )
    return xp


def dtype_name(array: Array) -> str:
    return str(array.dtype).rpartition(".")[2]
