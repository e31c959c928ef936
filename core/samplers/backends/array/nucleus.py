"""Finds the logit at which the best tokens reach a share of a row's mass, sorting little."""

from __future__ import annotations

import math

from samplers.arrays import Array, Ops

_LOG2_E = math.log2(math.e)


def best_and_edge(xp: Ops, x: Array, share: Array, ranked: Array) -> tuple[Array, Array]:
    """Return the best logit, and the logit at which the top tokens reach `share` of the mass.

    Every live token past the `ranked` best must tie with the last of those.
    """
    best = ranked[:, :1]
    weights = xp.exp(ranked - best)
    sums = xp.cumsum(weights)
    ties = xp.clip(xp.sum(x > -math.inf) - ranked.shape[1], 0, None)
    mass = share * (sums[:, -1:] + ties * weights[:, -1:])
    return best, _first_to_reach(xp, ranked, sums, mass)


def edge(xp: Ops, x: Array, share: Array, best: Array) -> Array:
    if x.shape[1] <= xp.longest_sort:
        ranked = xp.largest(x, x.shape[1])
        sums = xp.cumsum(xp.exp(ranked - best))
        return _first_to_reach(xp, ranked, sums, share * sums[:, -1:])
    # Keep whichever half holds the edge. The shapes do not depend on the values.
    lacking = None
    while (size := x.shape[1]) > xp.longest_sort:
        half = (size + 1) // 2
        x = xp.partition(x, size - half)
        upper = _mass(xp, x[:, half:], best)
        if lacking is None:
            lacking = share * (upper + _mass(xp, x[:, :half], best))
        is_enough = upper >= lacking
        x = xp.where(is_enough, x[:, -half:], x[:, :half])
        lacking = xp.where(is_enough, lacking, lacking - upper)
    ranked = xp.largest(x, size)
    return _first_to_reach(xp, ranked, xp.cumsum(xp.exp(ranked - best)), lacking)


def _mass(xp: Ops, x: Array, best: Array) -> Array:
    return xp.sum(_weights(x, best))


def _weights(x: Array, best: Array) -> Array:
    return 2.0 ** ((x - best) * _LOG2_E)  # MLX's CPU takes nearly twice as long over `exp`


def _first_to_reach(xp: Ops, ranked: Array, sums: Array, mass: Array) -> Array:
    return xp.take(ranked, xp.sum(sums[:, :-1] < mass))
