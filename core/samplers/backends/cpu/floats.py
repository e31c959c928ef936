"""The constants and the lane-wise comparisons that all kernels share."""

import math
from typing import Any

import numpy as np

from samplers.backends.cpu.compiling import lanewise
from samplers.backends.cpu.vectors import LANES, Lanes, where

Floats = Any
Ints = Any

BLOCK = 128  # tokens that are skipped together when all are dead
PER_BLOCK = BLOCK // LANES
INF = np.float32(math.inf)
NAN = np.float32(math.nan)
HIGHEST = np.finfo(np.float32).max
LOWEST = -HIGHEST
TINY = np.finfo(np.float32).tiny


@lanewise
def larger(a: Lanes, b: Any) -> Lanes:
    """Return the lane-wise maximum, which is `b` where `a` is NaN."""
    return where(a > b, a, b)


@lanewise
def smaller(a: Lanes, b: Any) -> Lanes:
    """Return the lane-wise minimum, which is `b` where `a` is NaN."""
    return where(a < b, a, b)
