"""Widens and sanitizes logits for a computation, and narrows the result to their dtype."""

import math

from samplers.arrays import Array, Ops, dtype_name


def wide_dtype(dtype: str) -> str:
    """Return the dtype in which logits of this dtype are computed: at least float32."""
    return "float64" if dtype == "float64" else "float32"


def widened(xp: Ops, logits: Array) -> Array:
    """Return the logits in at least float32."""
    return logits if dtype_name(logits) == "float64" else xp.astype(logits, "float32")


def sanitized(xp: Ops, x: Array) -> Array:
    """Return the logits with NaN dropped, and with all the mass at `+inf` if a row has any."""
    x = xp.where(x > -math.inf, x, -math.inf)
    return xp.where(x == math.inf, 0.0, xp.where(xp.max(x) == math.inf, -math.inf, x))


def narrowed(xp: Ops, x: Array, dtype: str) -> Array:
    """Return the logits in `dtype`. A best logit that would not fit is subtracted from its row."""
    if dtype == dtype_name(x):
        return x
    best = xp.max(x)
    fits = abs(xp.astype(best, dtype)) < math.inf
    return xp.astype(x - xp.where(fits, 0.0, best), dtype)
