"""The statistics of each row's live tokens, computed when first asked for."""

from __future__ import annotations

import functools
import math

from samplers.arrays import Array, Ops, dtype_name

FLOAT32_MAX = 3.4028234663852886e38


class Statistics:
    """Lazily computed statistics of each row, as `[rows, 1]` columns."""

    def __init__(self, xp: Ops, x: Array, best: Array = None) -> None:
        self._xp = xp
        self.live = x > -math.inf
        self.best = xp.max(x) if best is None else best
        self.gaps = x - self.best

    @functools.cached_property
    def count(self) -> Array:
        return self._xp.astype(self._xp.sum(self.live), dtype_name(self.gaps))

    @functools.cached_property
    def weights(self) -> Array:
        return self._xp.exp(self.gaps)

    @functools.cached_property
    def total(self) -> Array:
        return self._xp.sum(self.weights)

    @functools.cached_property
    def log_total(self) -> Array:
        """Return the log of the total weight, so that `ln p = gaps - log_total`."""
        return self._xp.log(self.total)

    @functools.cached_property
    def expected_gap(self) -> Array:
        terms = self.weights * self._xp.where(self.weights > 0, self.gaps, 0.0)
        return self._xp.sum(terms) / self.total

    @property
    def entropy(self) -> Array:
        return self.log_total - self.expected_gap

    @property
    def log_collision(self) -> Array:
        """Return `ln(sum(p * p))`."""
        return self._xp.log(self._xp.sum(self.weights * self.weights)) - 2 * self.log_total

    @property
    def deviation(self) -> Array:
        xp = self._xp
        depths = xp.where(self.live, xp.clip(-self.gaps, 0, FLOAT32_MAX), 0.0)
        unit = xp.clip(xp.max(depths), 1, None)  # or a mask of the lowest float would overflow
        depths = depths / unit
        spread = xp.where(self.live, depths - xp.sum(depths) / self.count, 0.0)
        return unit * (xp.sum(spread * spread) / self.count) ** 0.5
