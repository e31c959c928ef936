"""Applies packed masks."""

from __future__ import annotations

import math

from samplers.arrays import Array, Ops


def apply_masks(xp: Ops, x: Array, masks: Array, end_tokens: Array) -> Array:
    """Return `x` with the masked tokens dropped. A row that this empties gets its end token.

    `masks` has a row of int32 words for each row of `x`, and `end_tokens` is a column.
    """
    tokens, words = xp.arange(x.shape[1]), masks.shape[1]
    bits = masks[:, xp.clip(tokens >> 5, 0, words - 1)] >> xp.astype(tokens & 31, "int32")
    kept = xp.where((bits & 1 == 1) & (tokens < 32 * words), x, -math.inf)
    has_emptied = _has_live(xp, x) & ~_has_live(xp, kept)
    return xp.where(has_emptied & (tokens == end_tokens), 0.0, kept)


def _has_live(xp: Ops, x: Array) -> Array:
    return xp.max(x > -math.inf)
