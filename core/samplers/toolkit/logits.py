"""Small operations on an engine's logits. None of them waits for the device."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samplers.arrays import Array, ops_for
from samplers.errors import SamplerError


def to_device(logits: Array, values: Any) -> Array:
    """Return values from the host as an array on the logits' device."""
    return ops_for(logits).upload(np.asarray(values, None if len(values) else np.int64))


def force(tokens: Array, logits: Array, rows: Array = None) -> Array:
    """Make an engine pick our tokens: in torch's logits, each becomes 0 and all others `-inf`.

    `rows` has the numbers of the rows to change, on the device; the default is all. `tokens` has an
    entry for each of those, and -1 leaves its row with no live token.
    """
    if len(tokens) != (count := len(logits if rows is None else rows)):
        raise SamplerError(f"force needs a token for each of the {count} rows; got {len(tokens)}.")
    places = tokens.clamp(min=0)
    values = logits.new_zeros(len(tokens)).masked_fill_(tokens < 0, -math.inf)
    if rows is None:
        return logits.fill_(-math.inf).scatter_(1, places[:, None], values[:, None])
    return logits.index_fill_(0, rows, -math.inf).index_put_((rows, places), values)
