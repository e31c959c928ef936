"""Finds the tokens that a `Filter` chooses. The rows of a group share its table."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from samplers import filter_tables as tables
from samplers.arrays import Array, Ops
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.context import Context
from samplers.backends.shared_tables import on_device
from samplers.filter_tables import LONGEST_SYMBOL, NO_TEXT, FilterTable, Spellings

_GARBAGE = -1  # a symbol that is in no key


class _Keys(NamedTuple):
    symbols: Array
    depths: Array  # for each symbol, its place in its key
    owners: Array  # for each symbol, its key
    span_owners: Array
    span_firsts: Array
    span_ends: Array


class _Texts(NamedTuple):
    starts: Array  # after the last token comes one more, for the ids that the tokenizer lacks
    bytes: Array
    ranks: Array  # each token's place in the order by text
    cased: Array
    folded: Array


def chosen_tokens(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    """Return a mask that broadcasts to the shape of `x`."""
    table, tokens = args.steps[0].table, xp.arange(x.shape[1])
    always = on_device(xp, table, _upload_always)
    is_listed = tokens < len(always) - 1
    chosen = always[xp.clip(tokens, 0, len(always) - 1)]
    chosen = chosen | (~is_listed & (args.ints("chooses_rest") > 0))
    if not table.depth:
        return chosen
    texts = on_device(xp, table.spellings, _upload_texts)
    symbols = _newest_symbols(xp, texts, context, table.depth)
    by_rank = _in_matching_spans(xp, table, symbols, len(texts.ranks))
    return chosen | by_rank[:, texts.ranks[xp.clip(tokens, 0, len(texts.ranks) - 1)]]


def _in_matching_spans(xp: Ops, table: FilterTable, symbols: Array, size: int) -> Array:
    """Return, for each of `size` ranks, whether it lies in a span of a key that matches."""
    keys = on_device(xp, table, _upload_keys)
    differs = symbols[:, keys.depths] != keys.symbols
    differences = _add_in_rows(xp, len(table[tables.KEY_STARTS]), keys.owners, differs)
    is_open = differences[:, keys.span_owners] == 0
    opened, closed = (
        _add_in_rows(xp, size, edges, is_open) for edges in (keys.span_firsts, keys.span_ends)
    )
    return xp.cumsum(opened - closed) > 0


def _newest_symbols(xp: Ops, texts: _Texts, context: Context, count: int) -> Array:
    """Return the last `count` symbols of each output, folded and newest first."""
    width = LONGEST_SYMBOL * count
    padded = _newest_bytes(xp, texts, context, width)
    own = padded[:, LONGEST_SYMBOL:]
    symbols, is_first = own + 256, ~_continues(own)
    goes_on = is_first
    for ahead in range(1, LONGEST_SYMBOL + 1):
        later = padded[:, LONGEST_SYMBOL - ahead : -ahead]
        goes_on = goes_on & _continues(later)
        longer = symbols * 64 + (later & 63) if ahead < LONGEST_SYMBOL else _GARBAGE
        symbols = xp.where(goes_on, longer, symbols)
    numbers = xp.astype(xp.cumsum(xp.astype(is_first, "int32")), "int64")
    symbols = _add_in_rows(xp, width + 1, numbers, xp.where(is_first, symbols, 0))[:, 1 : count + 1]
    if not len(texts.cased):
        return symbols
    places = xp.searchsorted(texts.cased, xp.copy(symbols).reshape(-1)).reshape(symbols.shape)
    places = xp.clip(places, 0, len(texts.cased) - 1)
    return xp.where(texts.cased[places] == symbols, texts.folded[places], symbols)


def _newest_bytes(xp: Ops, texts: _Texts, context: Context, width: int) -> Array:
    """Return the last `width` bytes of each output, newest first, after `LONGEST_SYMBOL` zeros."""
    tokens, known = context.recent(context.position, width)
    unknown = len(texts.ranks) - 1
    tokens = xp.where(known & (tokens >= 0) & (tokens < unknown), tokens, unknown)
    starts = texts.starts[tokens]
    totals = xp.cumsum(texts.starts[tokens + 1] - starts)
    back = xp.arange(LONGEST_SYMBOL + width) - LONGEST_SYMBOL
    edges = xp.clip(totals, 0, width) + LONGEST_SYMBOL
    owners = xp.cumsum(_add_in_rows(xp, len(back) + 1, edges, totals > 0))[:, :-1]
    places = xp.take(starts + totals - 1, xp.astype(owners, "int64")) - xp.clip(back, 0, None)
    return xp.where(back < 0, 0, texts.bytes[places])


def _continues(byte: Array) -> Array:
    return byte >> 6 == 2


def _add_in_rows(xp: Ops, width: int, columns: Array, values: Array) -> Array:
    """Return rows of `width` zeros, with each of a row's values added in its column."""
    places = xp.arange(len(values))[:, None] * width + columns
    return xp.add_at(len(values) * width, places, xp.astype(values, "int32")).reshape(-1, width)


def _upload_always(xp: Ops, table: FilterTable) -> Array:
    """Return a flag for each bit, and one more that stands for the ids past them."""
    flags = np.unpackbits(table[tables.BITS].view(np.uint8), bitorder="little")
    return xp.upload(np.append(flags, 0).astype(bool))


def _upload_keys(xp: Ops, table: FilterTable) -> _Keys:
    starts = table[tables.KEY_STARTS]
    owners, span_owners = _owners(starts), _owners(table[tables.SPAN_STARTS])
    depths = np.arange(len(owners)) - starts[owners]
    spans = (table[edge].astype(np.int64) for edge in (tables.SPAN_FIRSTS, tables.SPAN_ENDS))
    return _Keys(*map(xp.upload, (table[tables.KEY_SYMBOLS], depths, owners, span_owners, *spans)))


def _owners(starts: Array) -> Array:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def _upload_texts(xp: Ops, spellings: Spellings) -> _Texts:
    starts, by_text = spellings[tables.BYTE_STARTS], spellings[tables.BY_TEXT]
    lists = (
        np.append(starts, starts[-1] + 1).astype(np.int64),
        np.append(spellings[tables.BYTES], np.int32(NO_TEXT)),
        np.append(np.argsort(by_text), len(by_text)),
        spellings[tables.CASED],
        spellings[tables.FOLDED],
    )
    return _Texts(*map(xp.upload, lists))
