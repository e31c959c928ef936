"""Primitives that drop tokens."""

from __future__ import annotations

import math

from samplers.arrays import Array, Ops
from samplers.arrays.statistics import Statistics
from samplers.backends.array import nucleus
from samplers.backends.array.arguments import FLOAT32_TINY, Arguments
from samplers.backends.array.context import Context, uniform
from samplers.backends.array.lists import Listed, end_to_end
from samplers.primitives import FLAT_CURVE


def floor(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    row = Statistics(xp, x, context.largest(x, 1))
    # In terms of the gap to the best logit, where min-p needs no statistic at all.
    lowest = args.floats("offset")
    if not args.are_all("best", 1):
        lowest = lowest + (1 - args.floats("best")) * row.log_total
    if args.largest("entropy"):
        lowest = lowest + args.floats("entropy") * row.entropy
    if args.largest("collision"):
        lowest = lowest + args.floats("collision") * row.log_collision
    if args.largest("deviation"):
        lowest = lowest + args.floats("deviation") * row.deviation
    if not args.are_all("cap", math.inf):
        lowest = xp.minimum(lowest, args.floats("cap") + row.log_total)
    if args.largest("min_keep") <= 1:
        return context.with_largest(xp.fused(_within_gap)(xp, x, row.best, lowest), row.best)
    return _keep(xp, x, (row.gaps >= lowest) | (x >= _kth_best(xp, x, args, "min_keep")))


def keep_best(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    most = max(args.largest("count"), 1)
    if not args.are_all("count", most):
        return _keep_from(xp, x, _kth_best(xp, x, args, "count"))
    ranked = context.largest(x, most)
    return context.with_largest(_keep_from(xp, x, ranked[:, -1:]), ranked)


def keep_mass(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    if args.leaders is not None and args.leaders <= xp.longest_sort:
        ranked = context.largest(x, args.leaders)
        best, lowest = xp.fused(nucleus.best_and_edge)(xp, x, args.floats("mass"), ranked)
    else:
        best = context.largest(x, 1)
        lowest = xp.fused(nucleus.edge)(xp, x, args.floats("mass"), best)
    if args.largest("min_keep") > 1:
        lowest = xp.minimum(lowest, _kth_best(xp, x, args, "min_keep"))
    return context.with_largest(_keep_from(xp, x, lowest), best)


def keep_typical(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    row = Statistics(xp, x)
    distances = abs(row.gaps - row.expected_gap)  # the same as |-ln p - H|
    order = xp.argsort(distances)
    count = _count_to_reach(xp, xp.take(row.weights, order), args.floats("mass"))
    last = _at_rank(xp, order, xp.maximum(count, args.ints("min_keep")))
    return _keep(xp, x, distances <= xp.take(distances, last))


def keep_curvature(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    if x.shape[1] < 3:
        return x
    ranked = xp.largest(x, x.shape[1])
    weights = xp.exp(ranked - ranked[:, :1])
    # Subtracting neighbouring weights would leave mostly rounding error on a flat row.
    falls = -weights[:, :-1] * xp.expm1(ranked[:, 1:] - ranked[:, :-1])
    live = ranked[:, 2:] > -math.inf
    sums = xp.cumsum(xp.where(live, abs(falls[:, :-1] - falls[:, 1:]), 0.0))
    total = sums[:, -1:]
    count = 1 + xp.sum((sums <= args.floats("share") * total) & (sums < total))
    lowest = _at_rank(xp, ranked, xp.maximum(count, args.ints("min_keep")))
    return _keep(xp, x, (x >= lowest) | (total <= FLAT_CURVE * xp.sum(weights)))


def keep_entropy(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    ranked = xp.largest(x, max(args.largest("count"), 1))
    if ranked.shape[1] < 2:
        return _keep_from(xp, x, ranked)
    gaps = (ranked - ranked[:, :1])[:, 1:]
    is_among = (gaps > -math.inf) & (xp.arange(gaps.shape[1]) + 2 <= args.ints("count"))
    # Terms are in units of the second token's weight, or they would underflow on a peaked row.
    weights = xp.where(is_among, xp.exp(gaps - gaps[:, :1]), 0.0)
    rest = xp.clip(xp.sum(weights) * xp.exp(gaps[:, :1]), FLOAT32_TINY, None)
    first = xp.sum(weights) * (xp.log1p(rest) / rest)
    sums = first + xp.cumsum(xp.where(weights > 0, weights * (xp.log1p(rest) - gaps), 0.0))
    count = 1 + xp.sum(is_among & (sums <= args.floats("share") * sums[:, -1:]))
    return _keep_from(xp, x, _at_rank(xp, ranked, count))


def ceiling(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    row = Statistics(xp, x)
    leading = row.live & (row.gaps - row.log_total >= args.table(_log_thresholds))
    pivot = -xp.max(xp.where(leading, -x, -math.inf))
    kept = (x <= pivot) | args.table(_protected).mask(xp, x)
    acts = uniform(xp, -1 - args.occurrence, *context.stream) < args.floats("probability")
    return _keep(xp, x, kept | ~acts | (xp.sum(kept & row.live) < args.ints("min_keep")))


def _keep(xp: Ops, x: Array, kept: Array) -> Array:
    return xp.where(kept, x, -math.inf)


def _keep_from(xp: Ops, x: Array, lowest: Array) -> Array:
    return xp.fused(_at_least)(xp, x, lowest)


def _at_least(xp: Ops, x: Array, lowest: Array) -> Array:
    return _keep(xp, x, x >= lowest)


def _within_gap(xp: Ops, x: Array, best: Array, lowest: Array) -> Array:
    return _keep(xp, x, (x - best >= lowest) | (x >= best))


def _at_rank(xp: Ops, ranked: Array, rank: Array) -> Array:
    """Return the entry at a rank counted from 1, or the last if there are too few."""
    return xp.take(ranked, xp.clip(rank, 1, ranked.shape[1]) - 1)


def _kth_best(xp: Ops, x: Array, args: Arguments, field: str) -> Array:
    most = args.largest(field)
    return xp.max(x) if most <= 1 else _at_rank(xp, xp.largest(x, most), args.ints(field))


def _count_to_reach(xp: Ops, weights: Array, share: Array) -> Array:
    sums = xp.cumsum(weights)
    return 1 + xp.sum(sums < share * sums[:, -1:])


def _log_thresholds(args: Arguments) -> Array:
    logs = [math.log(step.threshold) if step.threshold else -math.inf for step in args.steps]
    return args.upload_floats(logs)[:, None]


def _protected(args: Arguments) -> Listed:
    return end_to_end(args, [step.protected for step in args.steps])
