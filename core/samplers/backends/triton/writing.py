"""The last pass over a row, which also draws, and the kernel that picks among the chunks' draws."""

import triton
import triton.language as tl

from samplers.backends.triton.basics import (
    admit,
    fetch,
    find_stage,
    find_values,
    narrow,
    widen,
    width_of,
)
from samplers.backends.triton.feedback import find_ring, keep
from samplers.backends.triton.interpreter import POSITIONS
from samplers.backends.triton.layout import (
    BEST,
    CHUNK,
    CUBE,
    GREEDY,
    HELD,
    HIGH,
    HIGHEST,
    INF,
    IS_INFINITE,
    JOB_SIZE,
    LOW,
    ONLY,
    SAVES,
    SCALE,
    SCORE,
    SEGMENT,
    SQUARE,
    STATE_SIZE,
    SUMS_SIZE,
    TOP,
    WINNER,
    WRITES,
    WRITES_WIDE,
)
from samplers.backends.triton.rng import NO_TOKEN, dice_at, position_of, race
from samplers.backends.triton.sums import CHUNKS_AT_ONCE, chunk_sums, row_best


@triton.jit(do_not_specialize=["number", "draws"], do_not_specialize_on_alignment=POSITIONS)
def write(
    logits, row_stride: tl.int64, vocab, jobs, number, wide, peaks, sums, states, marks,
    prompt_ends, ends, draft_starts, draft_ends, ring_positions, ring_numbers, draws,
):  # fmt: skip
    """For one chunk of a row. With `draws`, it also races the chunk's final logits."""
    row, chunk = tl.program_id(0).to(tl.int64), tl.program_id(1)
    job, _image, stage = find_stage(jobs, row, number)
    start, state = row * width_of(vocab), states + row * STATE_SIZE
    segments = chunk * (CHUNK // SEGMENT) + tl.arange(0, CHUNK // SEGMENT)
    places = segments[:, None] * SEGMENT + tl.arange(0, SEGMENT)[None, :]
    target, inside = logits + row * row_stride, places < vocab
    x = tl.full([CHUNK // SEGMENT, SEGMENT], -INF, tl.float32)
    if tl.load(stage + WRITES) != 0:
        if (chunk == 0) & (tl.load((state + ONLY).to(tl.pointer_type(tl.int32))) >= 0):
            length, drafts = position_of(row, prompt_ends, ends, draft_starts, draft_ends)
            if (length >= 0) & (drafts == 0):
                keep(find_ring(job, ring_positions, ring_numbers, length), tl.load(state + HELD))
        if tl.load(state + TOP) > -INF:
            peak = tl.load(peaks + start // SEGMENT + segments)[:, None]
            values = find_values(logits, row_stride, wide, vocab, row, stage)
            x, top = _outcome(values, places, inside, peak, state, marks + start)
            tl.debug_barrier()
            if tl.load(stage + WRITES_WIDE) == 0:
                fits = tl.abs(widen(narrow(top, logits))) < INF
                rounded = narrow(x - tl.where(fits, 0.0, top), logits)
                tl.store(target + places, rounded, inside)
                x = widen(rounded)
        if tl.load(stage + WRITES_WIDE) != 0:
            tl.store(wide + start + places, x)
    elif draws != 0:
        x = fetch((target, wide, False), places, inside)
    if draws != 0:
        record, best = chunk_sums(sums, row, vocab) + chunk * SUMS_SIZE, tl.max(x)
        tl.store(record + BEST, best)
        if best > -INF:
            position, _ = position_of(row, prompt_ends, ends, draft_starts, draft_ends)
            score, winner = race(tl.where(x == best, 0.0, x - best), places, dice_at(job, position))
            tl.store(record + SCORE, score)
            tl.store(record + WINNER, winner)


@triton.jit
def pick(vocab, jobs, sums, drawn):
    row = tl.program_id(0).to(tl.int64)
    records, is_greedy = chunk_sums(sums, row, vocab), tl.load(jobs + row * JOB_SIZE + GREEDY) != 0
    top, best, winner, start = row_best(records, vocab), -INF, -1, 0
    while start * CHUNK < vocab:
        chunks = start + tl.arange(0, CHUNKS_AT_ONCE)
        record = records + chunks * SUMS_SIZE
        its_top = tl.load(record + BEST, chunks * CHUNK < vocab, -INF).to(tl.float32)
        races = (its_top > -INF) & (its_top >= tl.where(is_greedy, top, -INF))
        scores = tl.load(record + SCORE, races, -INF).to(tl.float32)
        scores += tl.where(its_top == top, 0.0, its_top - top)
        tokens = tl.load(record + WINNER, races, 0).to(tl.int32)
        if tl.max(scores) > best:
            best = tl.max(scores)
            winner = tl.min(tl.where(scores == best, tokens, NO_TOKEN))
        start += CHUNKS_AT_ONCE
    tl.store(drawn + row, winner)


@triton.jit
def _outcome(values, places, inside, peak, state, marks):
    """The logits that a stage ends with, and the best of them."""
    low, scale, top = tl.load(state + LOW), tl.load(state + SCALE), tl.load(state + TOP)
    is_infinite = tl.load(state + IS_INFINITE) != 0
    x = admit(fetch(values, places, inside & (admit(peak, is_infinite) >= low)), is_infinite)
    is_live = (x >= low) & (x <= tl.load(state + HIGH))
    if tl.load(state + SAVES) != 0:
        is_saved = tl.load(marks + places, x >= low, 0) != 0
        tl.debug_barrier()
        tl.store(marks + places, 0, is_saved)
        is_live |= is_saved
    only = tl.load((state + ONLY).to(tl.pointer_type(tl.int32)))
    is_live &= (only < 0) | (places == only)
    shift = tl.where(tl.abs(top * scale) < INF, 0.0, top)
    x, top = (x - shift) * scale, (top - shift) * scale
    square, cube = tl.load(state + SQUARE), tl.load(state + CUBE)
    if (square != 0) | (cube != 0):
        gap = tl.minimum(tl.maximum(top - x, 0.0), HIGHEST)
        is_live &= x > -INF
        x = top - tl.minimum(square + cube * gap, HIGHEST) * gap * gap
    return tl.where(is_live, x, -INF), top
