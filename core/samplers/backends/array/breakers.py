"""Finds the last breaker in each row's history."""

from __future__ import annotations

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.context import Window
from samplers.backends.array.lists import end_to_end, newest_first
from samplers.backends.token_sets import tabulate

_SET_STRIDE = 2**32  # more than any token id, so (set, token) fits one sorted integer
_FAR = 2**15  # more than any distance back at which a breaker matters


class BreakerSearch:
    """The breakers of a group's rows, end to end. A row's single tokens count as one breaker."""

    def __init__(self, args: Arguments) -> None:
        sets: list[Array] = []
        singles, entries, seen = [], [], {}
        for row, step in enumerate(args.steps):
            if id(step) not in seen:
                seen[id(step)] = len(sets), tabulate(step.breakers)
                sets += seen[id(step)][1].sets
            base, table = seen[id(step)]
            singles.append(table.sets[0])
            entries += [(row, base + first, rest) for first, rest in [(0, ()), *table.longer]]
        rows, firsts, rests = zip(*entries, strict=True)
        members = [number * _SET_STRIDE + tokens for number, tokens in enumerate(sets)]
        self.singles = end_to_end(args, singles)
        self.is_empty = not any(map(len, sets))
        self.longest = 1 + max(map(len, rests))
        self._rows = args.upload_ints(rows)
        self._firsts = args.upload_ints(np.c_[list(firsts)].astype(np.int64) * _SET_STRIDE)
        self._members = args.upload_ints(np.concatenate([*members, [len(sets) * _SET_STRIDE]]))
        self._rests, self._lengths = newest_first(args, rests)

    def tokens_after_last(self, xp: Ops, recent: Window, depth: int) -> Array:
        """Return how many tokens follow the last breaker to start, exact up to `depth`."""
        tables = self._rows, self._firsts, self._members, self._rests, self._lengths
        return xp.fused(_tokens_after_last)(xp, *recent, depth + self.longest, tables)


def _tokens_after_last(
    xp: Ops, all_tokens: Array, all_known: Array, width: int, tables: tuple[Array, ...]
) -> Array:
    rows, firsts, members, rests, lengths = tables
    tokens, known = all_tokens[:, :width], all_known[:, :width]
    if has_longer := len(rows) > len(tokens):  # otherwise each row has just its single tokens
        tokens, known = tokens[rows], known[rows]
    start = xp.arange(width)  # counted back from the newest token
    after = start - lengths
    wanted = firsts + xp.clip(tokens, -1, _SET_STRIDE - 1)
    found = known & (after >= 0) & (members[xp.searchsorted(members, wanted)] == wanted)
    for offset in range(rests.shape[1]):
        token = xp.take(tokens, xp.clip(after + offset, 0, width - 1))
        found = found & ((token == rests[:, offset : offset + 1]) | (offset >= lengths))
    # The latest start ranks highest, and then the longest breaker.
    rank = xp.max(xp.where(found, (_FAR - start) * _FAR + (_FAR - 1 - after), 0))
    if has_longer:
        rank = xp.max_at(len(all_tokens), rows, rank)[:, None]
    return _FAR - 1 - rank % _FAR
