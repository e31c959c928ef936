"""The last pass over a row, which also draws, and the kernel that picks among the chunks' draws."""

import triton
import triton.language as tl

from samplers.backends import interface
from samplers.backends.triton.basics import (
    fetch,
    find_values,
    narrow,
    sanitize,
    widen,
    width_of,
)
from samplers.backends.triton.feedback import find_ring, keep
from samplers.backends.triton.layout import (
    BEST,
    CHUNK,
    CUBE,
    DRAW_TOTAL,
    GREEDY,
    HELD,
    HIGH,
    HIGHEST,
    INF,
    IS_INFINITE,
    JOB_SIZE,
    LOGPROB,
    LOW,
    ONLY,
    RING,
    SAVES,
    SCALE,
    SCORE,
    SEGMENT,
    SQUARE,
    STATE_SIZE,
    SUMS_SIZE,
    TOP,
    WINNER,
    WINNER_GAP,
    WRITES,
    WRITES_WIDE,
)
from samplers.backends.triton.rng import NO_TOKEN, gumbel_max, rng_at
from samplers.backends.triton.rows import HEAD, POSITIONS, find_row, find_stage, position_of
from samplers.backends.triton.sums import CHUNKS_AT_ONCE, chunk_sums, row_best

_RUN, _LOGPROB = tl.constexpr(interface.RUN), tl.constexpr(interface.LOGPROB)


@triton.jit(do_not_specialize=[*HEAD, *POSITIONS, "draws", "stores"])
def write(
    logits, row_stride: tl.int64, vocab, jobs, slots: tl.int64, last_slot, first, number,
    wide, peaks, sums, states, marks, ring_positions, ring_numbers,
    is_packed, prompt_ends: tl.int64, ends: tl.int64, draft_starts: tl.int64, draft_ends: tl.int64,
    draws, stores,
):  # fmt: skip
    """Compute the final logits of one chunk of a row, and store them, sample from them, or both.

    If `draws` is 2, it also leaves what `pick` needs for the log-probability.
    """
    place, row, slot = find_row(slots, last_slot, first)
    chunk = tl.program_id(1)
    job, _code, stage = find_stage(jobs, slot, number)
    start, state = place * width_of(vocab), states + place * STATE_SIZE
    segments = chunk * (CHUNK // SEGMENT) + tl.arange(0, CHUNK // SEGMENT)
    places = segments[:, None] * SEGMENT + tl.arange(0, SEGMENT)[None, :]
    target, inside = logits + row * row_stride, places < vocab
    x = tl.full([CHUNK // SEGMENT, SEGMENT], -INF, tl.float32)
    if tl.load(stage + WRITES) != 0:
        if (chunk == 0) & (tl.load((state + ONLY).to(tl.pointer_type(tl.int32))) >= 0):
            length, drafts = position_of(
                row, slot, is_packed, prompt_ends, ends, draft_starts, draft_ends
            )
            if (length >= 0) & (drafts == 0):
                keep(find_ring(job, ring_positions, ring_numbers, length), tl.load(state + HELD))
        if tl.load(state + TOP) > -INF:
            peak = tl.load(peaks + start // SEGMENT + segments)[:, None]
            values = find_values(logits, row_stride, wide, vocab, row, place, stage)
            x, top = _outcome(values, places, inside, peak, state, marks + start)
            tl.debug_barrier()
            if tl.load(stage + WRITES_WIDE) == 0:
                fits = tl.abs(widen(narrow(top, logits))) < INF
                rounded = narrow(x - tl.where(fits, 0.0, top), logits)
                tl.store(target + places, rounded, inside & (stores != 0))
                x = widen(rounded)
        if tl.load(stage + WRITES_WIDE) != 0:
            tl.store(wide + start + places, x)
    elif draws != 0:
        x = fetch((target, wide, False), places, inside)
    if draws != 0:
        record, best = chunk_sums(sums, place, vocab) + chunk * SUMS_SIZE, tl.max(x)
        tl.store(record + BEST, best)
        if best > -INF:
            position, _ = position_of(
                row, slot, is_packed, prompt_ends, ends, draft_starts, draft_ends
            )
            gaps = tl.where(x == best, 0.0, x - best)
            score, winner = gumbel_max(gaps, places, rng_at(job, position))
            tl.store(record + SCORE, score)
            tl.store(record + WINNER, winner)
            if draws > 1:
                tl.store(record + DRAW_TOTAL, tl.sum(tl.exp(gaps)))
                tl.store(record + WINNER_GAP, tl.max(tl.where(places == winner, gaps, -INF)))


@triton.jit(do_not_specialize=[*HEAD, "task"])
def pick(vocab, jobs, slots: tl.int64, last_slot, first, sums, states, drawn, logprobs, task):
    """Choose a row's token among the winners of its chunks."""
    place, row, slot = find_row(slots, last_slot, first)
    records = chunk_sums(sums, place, vocab)
    is_greedy = tl.load(jobs + slot * JOB_SIZE + GREEDY) != 0
    top, best, winner, start = row_best(records, vocab), -INF, -1, 0
    while start * CHUNK < vocab:
        chunks = start + tl.arange(0, CHUNKS_AT_ONCE)
        record = records + chunks * SUMS_SIZE
        its_top = tl.load(record + BEST, chunks * CHUNK < vocab, -INF).to(tl.float32)
        competes = (its_top > -INF) & (its_top >= tl.where(is_greedy, top, -INF))
        scores = tl.load(record + SCORE, competes, -INF).to(tl.float32)
        scores += tl.where(its_top == top, 0.0, its_top - top)
        tokens = tl.load(record + WINNER, competes, 0).to(tl.int32)
        if tl.max(scores) > best:
            best = tl.max(scores)
            winner = tl.min(tl.where(scores == best, tokens, NO_TOKEN))
        start += CHUNKS_AT_ONCE
    tl.store(drawn + row, winner)
    if (task & _LOGPROB) != 0:
        logprob = _logprob_of(winner, records, vocab, top)
        has_drawn = ((task & _RUN) != 0) & (tl.load(jobs + slot * JOB_SIZE + RING) != 0)
        logprob += tl.load(states + place * STATE_SIZE + LOGPROB, has_drawn & (winner >= 0), 0.0)
        tl.store(logprobs + row, tl.where(is_greedy, 0.0, logprob))


@triton.jit
def _logprob_of(winner, records, vocab, top):
    total, gap, start = 0.0, -INF, 0
    while start * CHUNK < vocab:
        chunks = start + tl.arange(0, CHUNKS_AT_ONCE)
        record = records + chunks * SUMS_SIZE
        its_top = tl.load(record + BEST, chunks * CHUNK < vocab, -INF).to(tl.float32)
        is_live, offset = its_top > -INF, tl.where(its_top == top, 0.0, its_top - top)
        total += tl.sum(tl.load(record + DRAW_TOTAL, is_live, 0.0).to(tl.float32) * tl.exp(offset))
        gaps = tl.load(record + WINNER_GAP, is_live & (chunks == winner // CHUNK), -INF)
        gap = tl.maximum(gap, tl.max(gaps.to(tl.float32) + offset))
        start += CHUNKS_AT_ONCE
    return tl.where(winner >= 0, gap - tl.log(total), -INF)


@triton.jit
def _outcome(values, places, inside, peak, state, marks):
    """Return the logits that a stage ends with, and the best of them."""
    low, scale, top = tl.load(state + LOW), tl.load(state + SCALE), tl.load(state + TOP)
    is_infinite = tl.load(state + IS_INFINITE) != 0
    x = sanitize(fetch(values, places, inside & (sanitize(peak, is_infinite) >= low)), is_infinite)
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
