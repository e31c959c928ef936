"""The kernel that runs a stage's edits for one row.

An edit has *items*: places in the history, or entries of its list. First each item marks its token.
Then the one item that takes a token's mark back changes the logit, which leaves the marks clean.
"""

import triton
import triton.language as tl

from samplers.backends.triton.basics import (
    any_lane,
    fetch,
    find_values,
    load_float,
    sanitize,
    saturate,
    width_of,
)
from samplers.backends.triton.layout import (
    CHUNK,
    EDITS,
    EDITS_END,
    FIRST,
    INF,
    KIND,
    LAST,
    LISTS,
    OUTPUT_REACH,
    REACH,
    STEP_SIZE,
    TILE,
    TINY,
    WIDENS,
    field,
    kind,
)
from samplers.backends.triton.past import (
    copy_newest,
    is_single_breaker,
    repeat_lengths,
    stands_at,
    token_at,
    tokens_after_breaker,
)
from samplers.backends.triton.rows import (
    HEAD,
    POSITIONS,
    clamp,
    find_ends,
    find_row,
    find_stage,
    load_column,
    position_of,
)
from samplers.opcodes import Kind

_PENALIZE_SEEN, _PENALIZE_REPEATS = kind(Kind.PENALIZE_SEEN), kind(Kind.PENALIZE_REPEATS)
_BAN_REPEATS, _BIAS, _BAN = kind(Kind.BAN_REPEATS), kind(Kind.BIAS), kind(Kind.BAN)
_WINDOW, _OUTPUT_ONLY, _LENGTH, _UNTIL = map(field, ("window", "output_only", "length", "until"))
_DIVISOR, _PER_USE, _ONCE = map(field, ("divisor", "per_use", "once"))

_TOKENS = ["tokens", "slot_stride", "stride", "slot_count", "capacity", "drafts", "draft_count"]


@triton.jit(do_not_specialize=[*HEAD, *POSITIONS, *_TOKENS, "room", "token_slots", "starts"])
def edit(
    logits, row_stride: tl.int64, vocab, jobs, slots: tl.int64, last_slot, first, number,
    wide, marks, copies, room: tl.int64,
    tokens: tl.int64, slot_stride: tl.int64, stride: tl.int64, slot_count: tl.int64,
    capacity: tl.int64, drafts: tl.int64, draft_count: tl.int64,
    token_slots: tl.int64, starts: tl.int64,
    is_packed, prompt_ends: tl.int64, ends: tl.int64, draft_starts: tl.int64, draft_ends: tl.int64,
):  # fmt: skip
    """Apply a stage's penalties, biases and bans to one row.

    `copies` has `room` places for each row's newest tokens.
    """
    place, row, slot = find_row(slots, last_slot, first)
    _, code, stage = find_stage(jobs, slot, number)
    given, scratch, _ = find_values(logits, row_stride, wide, vocab, row, place, stage)
    if logits.dtype.element_ty == tl.float32:
        values = given
    else:
        values = scratch
        if tl.load(stage + WIDENS) != 0:
            _copy((given, scratch, False), scratch, vocab, False)
    # Bounds are clamped, so that a wrong `History` cannot reach outside its arrays.
    end, draft_start, draft_end = find_ends(row, is_packed, ends, draft_starts, draft_ends)
    end, draft_end = (
        clamp(end, tl.where(slot_count > 0, capacity, 0)),
        clamp(draft_end, draft_count),
    )
    drafted = draft_end - clamp(draft_start, draft_end)
    position, _ = position_of(row, slot, is_packed, prompt_ends, ends, draft_starts, draft_ends)
    position = clamp(position, 2**31 - 2).to(tl.int32)
    reach = tl.maximum(tl.load(stage + REACH), tl.minimum(tl.load(stage + OUTPUT_REACH), position))
    length = end - clamp(load_column(starts, row), end) + drafted
    length = tl.minimum(tl.minimum(length, reach), room).to(tl.int32)
    newest = clamp(load_column(token_slots, row), slot_count - 1) * slot_stride + (end - 1) * stride
    past = copies + place * room
    copy_newest(past, length, (tokens, newest, stride), (drafts, draft_end - 1, drafted))
    at = tl.load(stage + EDITS)
    while at < tl.load(stage + EDITS_END):
        _run(
            values, marks + place * width_of(vocab), vocab, code, code + at, past, length, position
        )
        at += STEP_SIZE


@triton.jit
def _run(values, marks, vocab, code, step, past, length, position):
    step_kind, lists = tl.load(step + KIND), code + tl.load(step + LISTS)
    floats = code + tl.load(step + FIRST)
    count, longest = tl.load(step + LAST) - tl.load(step + FIRST), tl.load(step + _LENGTH)
    if step_kind == _BAN:
        count = tl.where(position < tl.load(step + _UNTIL), tl.load(lists) - 1, 0)
    elif step_kind != _BIAS:
        length = tl.where(tl.load(step + _OUTPUT_ONLY) != 0, tl.minimum(length, position), length)
        length = tl.minimum(length, tl.load(step + _WINDOW))
        if step_kind == _PENALIZE_REPEATS:
            longest = tokens_after_breaker(past, length, lists, count - 1)
        count = length

    meets_infinity, start = False, 0
    while start < count:
        items = start + tl.arange(0, TILE)
        tokens, is_known = _tokens_of(step_kind, items, count, past, lists, vocab)
        mark = tl.where(
            is_known, _marks_of(step_kind, items, count, past, length, lists, longest), 0
        )
        if step_kind == _PENALIZE_SEEN:
            tl.atomic_add(marks + tokens, mark, mark > 0, sem="relaxed")
        else:
            tl.atomic_max(marks + tokens, mark, mark > 0, sem="relaxed")
        meets_infinity |= any_lane(tl.load(values + tokens, mark > 0, 0) == INF)
        start += TILE
    tl.debug_barrier()
    if meets_infinity:  # soon enough: the tokens edited so far are finite, and so are dropped now
        _copy((values, values, False), values, vocab, True)
    is_ban, applies = (step_kind == _BAN) | (step_kind == _BAN_REPEATS), True
    if is_ban & (count > 0):
        applies = _any_unmarked(values, marks, vocab)
    tl.debug_barrier()

    start = 0
    while start < count:
        items = start + tl.arange(0, TILE)
        tokens, is_known = _tokens_of(step_kind, items, count, past, lists, vocab)
        mark = tl.where(is_known, tl.atomic_xchg(marks + tokens, 0, is_known, sem="relaxed"), 0)
        x = tl.load(values + tokens, mark > 0, -INF)
        changed = tl.full([TILE], -INF, tl.float32)
        if not is_ban:
            changed = _changed(x, step, lists, floats, items, tokens, mark)
        tl.store(values + tokens, changed, x > tl.where(applies, -INF, INF))
        start += TILE
    tl.debug_barrier()


@triton.jit
def _tokens_of(step_kind, items, count, past, lists, vocab):
    """Return each item's token, and whether the row has it."""
    is_item = items < count
    if step_kind == _BIAS:
        tokens = tl.load(lists + tl.load(lists) + items, is_item, 0).to(tl.int64)
    elif step_kind == _BAN:
        tokens = tl.load(lists + tl.load(lists + items + 1, is_item, 1) - 1, is_item, 0).to(
            tl.int64
        )
    else:
        tokens = token_at(past, items, is_item)
    return tokens, is_item & (tokens >= 0) & (tokens < vocab)


@triton.jit
def _marks_of(step_kind, items, count, past, length, lists, longest):
    mark = tl.full([TILE], 1, tl.int32)
    if step_kind == _BAN:
        is_item = items < count
        start, end = tl.load(lists + items, is_item, 0), tl.load(lists + items + 1, is_item, 1) - 1
        mark = stands_at(past, tl.zeros_like(items), length, lists, start, end, is_item).to(
            tl.int32
        )
    elif (step_kind == _PENALIZE_REPEATS) | (step_kind == _BAN_REPEATS):
        mark = repeat_lengths(past, items, length, longest)
        mark = tl.where(step_kind == _BAN_REPEATS, (mark >= longest).to(tl.int32), mark)
    return mark


@triton.jit
def _changed(x, step, lists, floats, items, tokens, mark):
    step_kind = tl.load(step + KIND)
    if step_kind == _PENALIZE_SEEN:
        divisor = tl.maximum(load_float(step + _DIVISOR), TINY)
        x = tl.where(x > 0, tl.div_rn(x, divisor), x * divisor)
        gain = -saturate(load_float(step + _ONCE) + mark * load_float(step + _PER_USE))
    elif step_kind == _BIAS:
        gain = tl.load(floats + items, mark > 0, 0).to(tl.float32, bitcast=True)
    else:
        is_penalized = (mark > 0) & ~is_single_breaker(lists, tokens, mark > 0)
        gain = -tl.load(floats + mark, is_penalized, 0).to(tl.float32, bitcast=True)
    return saturate(x + gain)


@triton.jit
def _any_unmarked(values, marks, vocab):
    """Return whether an unmarked token is live. The first tile usually decides it."""
    found, start = tl.zeros([], tl.int1), 0
    while (start < vocab) & ~found:
        places = start + tl.arange(0, TILE)
        # Atomics do not pass through the cache that a plain load would read.
        is_free = tl.load(marks + places, places < vocab, 1, volatile=True) == 0
        found, start = any_lane(tl.load(values + places, is_free, -INF) > -INF), start + TILE
    return found


@triton.jit
def _copy(source, target, vocab, is_infinite):
    start = 0
    while start < vocab:
        places = start + tl.arange(0, CHUNK)
        x = sanitize(fetch(source, places, places < vocab), is_infinite)
        tl.debug_barrier()
        tl.store(target + places, x, places < vocab)
        start += CHUNK
    tl.debug_barrier()
