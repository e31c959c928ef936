"""Primitives that change the logits of a few tokens: mark them all, then change each once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import HIGHEST, INF, LOWEST, TINY, Floats, Ints
from samplers.backends.cpu.lists import bisect, holds, nth_list, stands_at
from samplers.backends.cpu.row import Row, has_infinity, keep_infinite
from samplers.backends.cpu.vectors import LANES, lane_bits, load, prefetch
from samplers.backends.encoding import FIRST_SETS, LONGEST_REST, RESTS, SECOND_TOKENS, SINGLES
from samplers.primitives import LARGEST_RAMP

_AHEAD = 512  # tokens of history that are asked of memory early
_DENSE = 4  # once one token in so many is marked, a pass over the whole row is quicker
_SEARCH_STEPS = 32  # about what a binary search costs, in writes of a mark


@kernel
def penalize_seen(row: Row, step: Any, tokens: Ints, protected: Ints) -> None:
    count = _mark_seen(row, tokens)
    _clear_marks(row, protected)
    divisor = np.float32(min(max(step.divisor, TINY), HIGHEST))
    values, marks, once, per_use = row.values, row.marks, step.once, step.per_use
    if count > len(values) // _DENSE and not has_infinity(values):
        for token in range(len(values)):
            edited = _penalized(values[token], divisor, once + marks[token] * per_use)
            values[token], marks[token] = edited if marks[token] else values[token], 0
        return
    _sanitize_marked(row, count)
    for at in range(count):
        place = np.uintp(row.marked[at])
        if marks[place]:
            values[place] = _penalized(values[place], divisor, once + marks[place] * per_use)
        marks[place] = 0


@lanewise
def _penalized(x: Any, divisor: Any, loss: float) -> Any:
    divided, multiplied = x / divisor, x * divisor
    edited = _saturate((divided if x > 0 else multiplied) - _saturate(loss))
    return edited if x > -INF else x


@kernel
def penalize_repeats(
    row: Row, tokens: Ints, sought: int, penalties: Floats, breakers: Ints
) -> None:
    shortest = 1
    while shortest < len(penalties) and penalties[shortest] == 0:
        shortest += 1
    longest = _tokens_after_breaker(tokens, breakers, len(penalties) - 1)
    count = _mark_repeats(row, tokens, sought, shortest, longest)
    _sanitize_marked(row, count)
    singles = nth_list(breakers, SINGLES)
    if count * _SEARCH_STEPS > len(singles):  # one pass is then quicker than a search for each
        _clear_marks(row, singles)
        singles = singles[:0]
    for at in range(count):
        token = row.marked[at]
        penalty = penalties[row.marks[token]]
        if penalty != 0 and row.marks[token] and not holds(singles, token):
            _add(row.values, token, -penalty)
        row.marks[token] = 0


@kernel
def ban_repeats(row: Row, tokens: Ints, sought: int, length: int, protected: Ints) -> None:
    if length:
        count = _mark_repeats(row, tokens, sought, length, length)
    else:
        count = _mark_seen(row, tokens[:sought])
    _clear_marks(row, protected)
    _drop_marked(row, count, max(length, 1))


@kernel
def bias(row: Row, tokens: Ints, amounts: Floats) -> None:
    for at in range(min(len(tokens), len(amounts))):
        if _is_editable(row, tokens[at]):
            _add(row.values, tokens[at], amounts[at])


@kernel
def bias_phrases(row: Row, tokens: Ints, phrases: Ints, amounts: Floats) -> None:
    total = 0.0
    for number in range(len(amounts)):
        phrase = nth_list(phrases, number)
        if stands_at(tokens, len(tokens) - len(phrase) + 1, phrase[:-1]):
            total += _saturate(amounts[number])
        if number + 1 == len(amounts) or nth_list(phrases, number + 1)[-1] != phrase[-1]:
            if total != 0 and _is_editable(row, phrase[-1]):
                _add(row.values, phrase[-1], total)
            total = 0.0


@kernel
def ramp(row: Row, step: Any, tokens: Ints, n: float) -> None:
    steady = _within_a_ramp(step.amount * min((n / step.unit) ** step.power, 1e300))
    share = math.expm1(min(step.growth * n, 200.0))
    for token in tokens:
        if _is_editable(row, token):
            change = steady + _within_a_ramp(abs(row.values[token]) * share)
            _add(row.values, token, _within_a_ramp(change))


@lanewise
def _within_a_ramp(change: float) -> float:
    return min(max(change, -LARGEST_RAMP), LARGEST_RAMP)


@kernel
def _is_editable(row: Row, token: int) -> bool:
    """Return whether the row has this token. If it is at `+inf`, the row is dealt with first."""
    is_known = 0 <= token < len(row.values)
    if is_known and row.values[token] == INF:
        keep_infinite(row.values)
    return is_known


@kernel
def ban(row: Row, tokens: Ints, phrases: Ints) -> None:
    count = 0
    for number in range(phrases[0] - 1):
        phrase = nth_list(phrases, number)
        lead = phrase[:-1]
        if len(phrase) and stands_at(tokens, len(tokens) - len(lead), lead):
            count = _mark(row, count, phrase[-1])
    _drop_marked(row, count, 1)


@lanewise
def _mark(row: Row, count: int, token: int) -> int:
    """Add one to the token's mark, and return the new number of marked tokens."""
    place = np.uintp(token)
    if place < np.uintp(len(row.values)):
        mark = row.marks[place]
        row.marks[place], row.marked[np.uintp(count)] = mark + 1, token
        count += mark == 0
    return count


@kernel
def _clear_marks(row: Row, tokens: Ints) -> None:
    for token in tokens:
        if np.uintp(token) < np.uintp(len(row.values)):
            row.marks[token] = 0


@kernel
def _mark_seen(row: Row, tokens: Ints) -> int:
    count = 0
    for at in range(len(tokens)):
        count = _mark(row, count, tokens[at])
    return count


@kernel
def _mark_repeats(row: Row, tokens: Ints, sought: int, shortest: int, longest: int) -> int:
    """Mark each token with the longest repeat, up to `longest`, that it would continue.

    Only its uses among the first `sought` tokens count, and repeats under `shortest` may be left
    out. This is the Z algorithm, run from the newest token backwards, so a history that is nearly
    all repeats still takes linear time.
    """
    count, last = 0, len(tokens) - 1
    back = min(shortest, longest, len(tokens)) - 1  # a second place that must match, to spare hits
    if back < 0:
        return 0
    newest, older = tokens[last], tokens[last - back]
    match = (0, 0)
    vector_end = back + max(last - longest - back, 0) // LANES * LANES
    for at in range(last - 1, vector_end - 1, -1):
        length, match = _repeat_length(row, tokens, last - at, longest, match)
        if last - at < longest:
            row.keys[last - at] = length
        count = _raise_mark(row, count, tokens[at + 1], length * (at + 1 < sought))
    for start in range(vector_end - LANES, back - 1, -LANES):
        prefetch(tokens, start - _AHEAD)
        prefetch(tokens, start - _AHEAD + LANES // 2)
        hits = lane_bits((load(tokens, start) == newest) & (load(tokens, start - back) == older))
        while hits:
            lane = 63 - leading_zeros(np.int64(hits))
            length, match = _repeat_length(row, tokens, last - start - lane, longest, match)
            after = start + lane + 1
            count = _raise_mark(row, count, tokens[after], length * (after < sought))
            hits ^= 1 << lane
    return count


@lanewise
def _repeat_length(
    row: Row, tokens: Ints, distance: int, longest: int, match: tuple[int, int]
) -> tuple[int, tuple[int, int]]:
    """Return how many of the newest tokens also stand `distance` further back, and the new `match`.

    `match` is the span of distances of the oldest repeat found. Inside it the history equals its
    own end, for which `row.keys` has the answers.
    """
    (near, far), last, length = match, len(tokens) - 1, 0
    if distance < far:
        known, length = int(row.keys[np.uintp(distance - near)]), far - distance
        if known < length:
            return known, match
    most, at = min(longest, len(tokens) - distance), last - distance
    while length < most and tokens[np.uintp(at - length)] == tokens[np.uintp(last - length)]:
        length += 1
    return length, (distance, distance + length)


@lanewise
def _raise_mark(row: Row, count: int, token: int, length: int) -> int:
    """Raise the token's mark to `length`, and return the new number of marked tokens."""
    place = np.uintp(token)
    if place < np.uintp(len(row.values)) and row.marks[place] < length:
        count = _mark(row, count, token)
        row.marks[place] = length
    return count


@kernel
def _sanitize_marked(row: Row, count: int) -> None:
    """Give all the mass to the tokens at `+inf`, if a marked token is one of them.

    Edits do not read the whole row, so they deal with `+inf` only if they meet it.
    That is soon enough: the tokens edited so far are finite, and so are dropped now.
    """
    for at in range(count):
        if row.values[np.uintp(row.marked[at])] == INF:
            keep_infinite(row.values)


@kernel
def _drop_marked(row: Row, count: int, least: int) -> None:
    """Drop the tokens with a mark of `least` or more, unless no other is live."""
    _sanitize_marked(row, count)
    other = 0
    while count and other < len(row.values):
        if row.values[other] > -INF and row.marks[other] < least:
            break
        other += 1
    for at in range(count):
        token = row.marked[at]
        if row.marks[token] >= least and other < len(row.values):
            row.values[token] = -INF
        row.marks[token] = 0


@kernel
def _tokens_after_breaker(tokens: Ints, breakers: Ints, longest: int) -> int:
    """Return how many tokens follow the breaker that starts last, up to `longest`."""
    seconds, first_sets = nth_list(breakers, SECOND_TOKENS), nth_list(breakers, FIRST_SETS)
    reach = longest + nth_list(breakers, LONGEST_REST)[0]
    for start in range(len(tokens) - 1, max(len(tokens) - 1 - reach, -1), -1):
        length = int(holds(nth_list(breakers, SINGLES), tokens[start]))
        number = bisect(seconds, tokens[start + 1]) if start + 1 < len(tokens) else len(seconds)
        while number < len(seconds) and seconds[number] == tokens[start + 1]:
            rest, firsts = (
                nth_list(breakers, RESTS + number),
                nth_list(breakers, first_sets[number]),
            )
            if stands_at(tokens, start + 1, rest) and holds(firsts, tokens[start]):
                length = max(length, 1 + len(rest))
            number += 1
        if length:
            return min(len(tokens) - start - length, longest)
    return longest


@lanewise
def _add(values: Floats, token: int, amount: float) -> None:
    if values[token] > -INF:
        values[token] = _saturate(values[token] + _saturate(amount))


@lanewise
def _saturate(number: Any) -> Any:
    return np.float32(min(max(number, LOWEST), HIGHEST))
