"""Lists that differ from row to row, stored end to end so that no row is padded to another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends.array.arguments import Arguments


class Listed(NamedTuple):
    """Tokens, each with the row that it belongs to."""

    rows: Array
    tokens: Array

    def spread(self, xp: Ops, x: Array, values: Array) -> Array:
        """Return the sum of `values` at each token, shaped like `x`. Ids past `x` are left out."""
        places, values = self._places(xp, x, values)
        return xp.add_at(len(x) * x.shape[1], places, values).reshape(x.shape)

    def spread_max(self, xp: Ops, x: Array, values: Array) -> Array:
        places, values = self._places(xp, x, values)
        return xp.max_at(len(x) * x.shape[1], places, values).reshape(x.shape)

    def mask(self, xp: Ops, x: Array, chosen: Array | None = None) -> Array:
        chosen = self.tokens >= 0 if chosen is None else chosen
        return self.spread(xp, x, xp.astype(chosen, "int32")) > 0

    def _places(self, xp: Ops, x: Array, values: Array) -> tuple[Array, Array]:
        tokens = xp.clip(self.tokens, 0, x.shape[1] - 1)
        return self.rows * x.shape[1] + tokens, xp.where(tokens == self.tokens, values, 0)


def end_to_end(args: Arguments, lists: Sequence[Any]) -> Listed:
    """Return one list of tokens for each row, concatenated on the device."""
    rows = np.repeat(np.arange(len(lists)), [len(tokens) for tokens in lists])
    tokens = np.concatenate([np.asarray(tokens, np.int64) for tokens in lists])
    return Listed(args.upload_ints(rows), args.upload_ints(tokens))


def newest_first(args: Arguments, runs: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """Return short runs of tokens, reversed to match recent history, and their lengths."""
    lengths = [len(run) for run in runs]
    table = np.zeros((len(runs), max(lengths, default=0)), np.int64)
    for row, run in zip(table, runs, strict=True):
        row[: len(run)] = run[::-1]
    return args.upload_ints(table), args.upload_ints(lengths)[:, None]
