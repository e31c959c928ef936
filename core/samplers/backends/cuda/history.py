"""Tells the kernel where each row's tokens lie, for each form of `Rows`."""

from __future__ import annotations

from typing import Any

import numpy as np

from samplers.arrays import Ops
from samplers.backends.cuda.columns import Cargo, constant, fill, in_place, sequence
from samplers.backends.cuda.launch import History
from samplers.backends.rows import DraftedRows, PackedRows, StoredRows
from samplers.history import PER_ROW, FullHistory


def of_packed(rows: PackedRows) -> History:
    """Describe an engine's own arrays, which the kernel reads where they are."""
    return History(
        *_tokens(rows.tokens),
        draft_count=rows.input_ids.shape[0],
        drafts=in_place(rows.input_ids),
        prompt_ends=in_place(rows.prompt_lengths),
        ends=in_place(rows.positions),
        draft_ends=in_place(rows.draft_counts),
        packed_slots=rows.prompt_lengths.shape[0],
    )


def of_stored(xp: Ops, rows: StoredRows, cargo: Cargo) -> History:
    """Describe a batch's own tokens. Each row's newest travels with the launch."""
    slots, stored = rows.slots, rows.by_slot
    ends = stored.ends[slots]
    history = History()
    fill(history.prompt_ends, cargo.carry(stored.prompt_ends[slots].astype(np.int32)))
    fill(history.ends, cargo.carry(ends.astype(np.int32)))
    if (tokens := rows.mirror.all_but_newest(xp, stored, slots, ends)) is not None:
        history.slot_count, history.capacity = 1, tokens.shape[0]
        fill(history.tokens, in_place(tokens))
        fill(history.starts, cargo.carry(stored.starts[slots].astype(np.int32)))
        fill(history.newest, cargo.carry(stored.tokens.take(ends - 1)))
    if isinstance(rows, DraftedRows):
        drafts, bounds = rows.flat_drafts()
        history.drafts, history.draft_count = cargo.carry(drafts), len(drafts)
        history.draft_starts = history.draft_ends = cargo.carry(bounds.astype(np.int32))
        history.draft_ends.origin += history.draft_ends.stride
    return history


def of_given(xp: Ops, given: FullHistory, reads_tokens: bool, cargo: Cargo) -> History:
    """Describe a caller's `History`. Tokens on the host are uploaded, if some chain reads them."""
    history = History()
    if reads_tokens:
        is_there = getattr(given.tokens, "device", None) == xp.device
        history = History(*_tokens(given.tokens if is_there else cargo.upload(given.tokens)))
        if count := given.drafts.shape[0]:
            history.drafts, history.draft_count = cargo.column(given.drafts), count
    for name in PER_ROW:
        if name not in given.constants:
            column = cargo.column(getattr(given, name))
        else:
            value = given.constants[name]
            column = sequence(0, 1) if value is None else constant(value)
        setattr(history, name, column)
    return history


def _tokens(tokens: Any) -> tuple[Any, ...]:
    """Return the first fields of a `History`, for a `[slots, capacity]` tensor."""
    return in_place(tokens), tokens.stride(0) * tokens.itemsize, *tokens.shape
