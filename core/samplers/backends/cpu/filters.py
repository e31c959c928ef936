"""Runs a `Filter`: gathers the chosen tokens as bits, and then changes them a word at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from samplers import filter_tables as tables
from samplers.backends.cpu.compiling import kernel, lanewise, view
from samplers.backends.cpu.floats import HIGHEST, INF, LOWEST, Floats, Ints, larger
from samplers.backends.cpu.lists import bisect, nth_list
from samplers.backends.cpu.pointers import array_at
from samplers.backends.cpu.row import Row, keep_infinite
from samplers.backends.cpu.vectors import (
    LANES,
    Lanes,
    any_lane,
    lane,
    lane_numbers,
    load,
    prefetch,
    spread,
    store,
    where,
)

_AHEAD = 2048  # values
_ANY_LENGTH = 2**31  # packed lists say themselves where they end


@kernel
def filter_tokens(row: Row, step: Any, output: Ints) -> None:
    values, table = row.values, _lists_at(step.table)
    always, chosen = nth_list(table, tables.BITS), row.marked[: (len(values) + 31) // 32]
    listed = min(len(always), len(chosen))
    for word in range(listed):
        chosen[word] = always[word]
    for word in range(listed, len(chosen)):
        chosen[word] = -step.chooses_rest
    if step.spellings:
        _choose_by_keys(chosen, table, _lists_at(step.spellings), output)
    while True:
        loss = np.float32(min(step.penalty, HIGHEST))
        if step.penalty == 0 and _spares_a_token(values, chosen):
            loss = INF
        if not _subtract(values, chosen, loss):
            return
        keep_infinite(values)  # that drops all the tokens which were changed so far


@view
def _lists_at(address: int) -> Ints:
    return array_at(address, _ANY_LENGTH, np.int32)


@kernel
def _choose_by_keys(chosen: Ints, table: Ints, spellings: Ints, output: Ints) -> None:
    """Read the output backwards, and narrow the sorted keys down to those that still match."""
    starts, spelled = nth_list(spellings, tables.BYTE_STARTS), nth_list(spellings, tables.BYTES)
    key_starts = nth_list(table, tables.KEY_STARTS)
    first: Any = np.int64(0)
    depth: Any = np.int64(0)
    end, low_bits, continued = len(key_starts) - 1, 0, 0
    for at in range(len(output) - 1, -1, -1):
        token = output[at]
        if not 0 <= token < len(starts) - 1:
            return
        for place in range(starts[token + 1] - 1, starts[token] - 1, -1):
            byte = spelled[place]
            if byte >> 6 == 2:
                low_bits, continued = low_bits | (byte & 63) << 6 * continued, continued + 1
                if continued == tables.LONGEST_SYMBOL:
                    return
                continue
            symbol = _folded(spellings, (256 + byte) << 6 * continued | low_bits)
            first = _first_key_from(table, first, end, depth, symbol)
            end = _first_key_from(table, first, end, depth, symbol + 1)
            depth, low_bits, continued = depth + 1, 0, 0
            if first < end and key_starts[first + 1] - key_starts[first] == depth:
                _choose_spans(chosen, table, nth_list(spellings, tables.BY_TEXT), first)
                first += 1
            if first == end:
                return


@lanewise
def _folded(spellings: Ints, symbol: int) -> int:
    cased = nth_list(spellings, tables.CASED)
    place = bisect(cased, symbol)
    if place < len(cased) and cased[place] == symbol:
        return nth_list(spellings, tables.FOLDED)[place]
    return symbol


@kernel
def _first_key_from(table: Ints, first: int, end: int, depth: int, symbol: int) -> int:
    """Return the first key in a range whose symbol at `depth` is `symbol` or more."""
    starts, symbols = nth_list(table, tables.KEY_STARTS), nth_list(table, tables.KEY_SYMBOLS)
    while first < end:
        middle = (first + end) // 2
        first, end = (
            (middle + 1, end) if symbols[starts[middle] + depth] < symbol else (first, middle)
        )
    return first


@kernel
def _choose_spans(chosen: Ints, table: Ints, by_text: Ints, key: int) -> None:
    starts = nth_list(table, tables.SPAN_STARTS)
    firsts, ends = nth_list(table, tables.SPAN_FIRSTS), nth_list(table, tables.SPAN_ENDS)
    for span in range(starts[key], starts[key + 1]):
        for rank in range(firsts[span], ends[span]):
            token = by_text[rank]
            if token >> 5 < len(chosen):
                chosen[token >> 5] |= 1 << (token & 31)


@kernel
def _spares_a_token(values: Floats, chosen: Ints) -> bool:
    """Return whether some live token is not chosen."""
    for word in range(len(chosen)):
        if chosen[word] != -1:
            for token in range(32 * word, min(32 * word + 32, len(values))):
                if values[token] > -INF and not chosen[word] >> (token & 31) & 1:
                    return True
    return False


@kernel
def _subtract(values: Floats, chosen: Ints, loss: Any) -> bool:
    """Take `loss` from the chosen tokens, and return whether any of them is at `+inf`."""
    own_bit, best = spread(np.int32(1)) << lane_numbers(), spread(-INF)
    for word in range(len(values) // 32):
        bits = chosen[word]
        if bits == -1 and loss == INF and not _has_infinity(values, 32 * word):
            for at in range(32 * word, 32 * word + 32, LANES):
                prefetch(values, at + _AHEAD)
                store(values, at, spread(-INF))
        elif bits:
            for shift in range(0, 32, LANES):
                prefetch(values, 32 * word + shift + _AHEAD)
                x, is_spared = load(values, 32 * word + shift), ((own_bit << shift) & bits) == 0
                store(values, 32 * word + shift, where(is_spared, x, _lowered(x, loss)))
                best = larger(where(is_spared, -INF, x), best)
    meets_infinity = any_lane(best == INF)
    for token in range(len(values) // 32 * 32, len(values)):
        if chosen[token >> 5] >> (token & 31) & 1:
            meets_infinity |= values[token] == INF
            values[token] = lane(_lowered(spread(values[token]), loss), 0)
    return meets_infinity


@lanewise
def _has_infinity(values: Floats, first: int) -> bool:
    return any_lane((load(values, first) == INF) | (load(values, first + LANES) == INF))


@lanewise
def _lowered(x: Lanes, loss: Any) -> Lanes:
    """Return logits after a loss, which drops them if it is infinite. `+inf` stays."""
    if loss == INF:
        return where(x == INF, x, -INF)
    return where(x > -INF, larger(x - loss, LOWEST), x)
