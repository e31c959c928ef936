"""The kernel that applies a packed mask to one row, ahead of its first stage."""

import triton
import triton.language as tl

from samplers.backends.triton.basics import any_lane, narrow, widen
from samplers.backends.triton.layout import CHUNK, INF
from samplers.backends.triton.rows import load_column


@triton.jit(do_not_specialize=["words", "entries", "rows", "end_tokens"])
def apply_mask(
    logits, row_stride: tl.int64, vocab, table, words,
    entries: tl.int64, rows: tl.int64, end_tokens: tl.int64,
):  # fmt: skip
    """Drop the tokens of one row that its packed mask does not allow.

    The last three arguments are columns, with an entry for each row that has a mask.
    """
    number = tl.program_id(0).to(tl.int64)
    values, end_token = (
        logits + load_column(rows, number) * row_stride,
        load_column(end_tokens, number),
    )
    mask = table + load_column(entries, number) * words
    # In `live`, 1 says that a dropped token was live, and 2 that one which stays is.
    live, start = tl.zeros([CHUNK], tl.int32), 0
    while start < vocab:
        places = start + tl.arange(0, CHUNK)
        is_allowed = (tl.load(mask + places // 32, places // 32 < words, 0) >> places % 32) & 1
        is_live = (places < vocab) & (widen(tl.load(values + places, places < vocab)) > -INF)
        live = tl.maximum(live, tl.where(is_live, 1 + is_allowed, 0))
        tl.debug_barrier()
        dropped = narrow(tl.full([CHUNK], -INF, tl.float32), logits)
        tl.store(values + places, dropped, (places < vocab) & (is_allowed == 0))
        start += CHUNK
    has_emptied = any_lane(live == 1) & ~any_lane(live == 2)
    tl.debug_barrier()
    if has_emptied & (end_token < vocab):
        tl.store(values + end_token, narrow(tl.zeros([], tl.float32), logits))
