"""The kernel that applies a packed mask to one row, ahead of its first stage."""

import triton
import triton.language as tl

from samplers.backends.triton.basics import any_lane, narrow, widen
from samplers.backends.triton.layout import CHUNK, INF


@triton.jit(do_not_specialize=["words"])
def apply_mask(logits, row_stride: tl.int64, vocab, constrained, table, entries, words):
    """`constrained` has the number and the end token of each row with a mask."""
    number = tl.program_id(0)
    row, end_token = tl.load(constrained + 2 * number), tl.load(constrained + 2 * number + 1)
    values, mask = logits + row * row_stride, table + tl.load(entries + number).to(tl.int64) * words
    live, start = (
        tl.zeros([CHUNK], tl.int32),
        0,
    )  # 1: a dropped token was live; 2: one that stays is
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
