"""The kernel that runs a stage's cuts and maps for one row, and leaves `write` the outcome."""

import triton
import triton.language as tl

from samplers.backends.triton import cuts, feedback
from samplers.backends.triton.basics import find_values, load_float, next_up, width_of
from samplers.backends.triton.bracket import gathered, row_tallies
from samplers.backends.triton.feedback import LN2
from samplers.backends.triton.layout import (
    BRACKETS,
    CUBE,
    CUTS,
    CUTS_END,
    FIRST_SCALE,
    HELD,
    HIGH,
    INF,
    IS_INFINITE,
    KIND,
    LOGPROB,
    LOW,
    LOWEST,
    ONLY,
    SAVES,
    SCALE,
    SEGMENT,
    SQUARE,
    STATE_SIZE,
    STEP_SIZE,
    TOP,
    WANTS_NOTHING,
    WRITES,
    field,
    kind,
)
from samplers.backends.triton.rng import rng_at, uniform
from samplers.backends.triton.rows import HEAD, POSITIONS, find_row, find_stage, position_of
from samplers.backends.triton.selection import centre_of, find_edge, pack, sift
from samplers.backends.triton.sums import (
    chunk_sums,
    merge_chunks,
    row_best,
    statistics,
    sum_packed,
)
from samplers.opcodes import Kind
from samplers.primitives import GREEDY_BELOW

_FLOOR, _KEEP_BEST = kind(Kind.FLOOR), kind(Kind.KEEP_BEST)
_KEEP_MASS, _KEEP_TYPICAL = kind(Kind.KEEP_MASS), kind(Kind.KEEP_TYPICAL)
_KEEP_ENTROPY, _CEILING = kind(Kind.KEEP_ENTROPY), kind(Kind.CEILING)
_SCALE, _SCALE_BY_ENTROPY = kind(Kind.SCALE), kind(Kind.SCALE_BY_ENTROPY)
_BEND, _DRAW_UNDER_SURPRISE = kind(Kind.BEND), kind(Kind.DRAW_UNDER_SURPRISE)
_DRAW_NEAR_PROBABILITY = kind(Kind.DRAW_NEAR_PROBABILITY)
_WANTS, _RANK, _MASS, _MIN_KEEP = map(field, ("wants", "rank", "mass", "min_keep"))
_OCCURRENCE, _PROBABILITY, _THRESHOLD = map(field, ("occurrence", "probability", "threshold"))
_TEMPERATURE, _SQUARE, _CUBE = map(field, ("temperature", "square", "cube"))
_GREEDY_BELOW = tl.constexpr(GREEDY_BELOW)


@triton.jit(do_not_specialize=[*HEAD, *POSITIONS])
def cut(
    logits, row_stride: tl.int64, vocab, jobs, slots: tl.int64, last_slot, first, number,
    wide, peaks, sums, states, marks, ring_positions, ring_numbers,
    is_packed, prompt_ends: tl.int64, ends: tl.int64, draft_starts: tl.int64, draft_ends: tl.int64,
    tallies, packed, work,
):  # fmt: skip
    place, index, slot = find_row(slots, last_slot, first)
    job, code, stage = find_stage(jobs, slot, number)
    if tl.load(stage + WRITES) != 0:
        records, state = chunk_sums(sums, place, vocab), states + place * STATE_SIZE
        top, start = row_best(records, vocab), place * width_of(vocab)
        values = find_values(logits, row_stride, wide, vocab, index, place, stage)
        row = values, top == INF, vocab, peaks + start // SEGMENT, packed + start, work + start
        position, _ = position_of(
            index, slot, is_packed, prompt_ends, ends, draft_starts, draft_ends
        )
        ring = feedback.find_ring(job, ring_positions, ring_numbers, position)
        tl.store(state + IS_INFINITE, (top == INF).to(tl.float32))
        top = tl.where(top == INF, 0.0, top)
        scanned = records, row_tallies(tallies, place, vocab)
        _run(row, code, stage, scanned, top, rng_at(job, position), ring, marks + start, state)


@triton.jit
def _run(row, code, stage, scanned, top, rng, ring, marks, state):
    _, is_infinite, _, _, _, _ = row
    records, tallies = scanned
    low, high, scale = LOWEST, INF, load_float(stage + FIRST_SCALE)
    square, cube, only, saved, packed_low, size = 0.0, 0.0, -1, 0, INF, 0
    at, is_whole = tl.load(stage + CUTS), ~is_infinite
    while (at < tl.load(stage + CUTS_END)) & (top > -INF):
        step = code + at
        step_kind, wants = tl.load(step + KIND), tl.load(step + _WANTS)
        is_drawing = (step_kind == _DRAW_UNDER_SURPRISE) | (step_kind == _DRAW_NEAR_PROBABILITY)
        chance = uniform(rng, -1 - tl.load(step + _OCCURRENCE))
        acts = (step_kind != _CEILING) | (chance < load_float(step + _PROBABILITY))
        count, total, mean, collision, deviation = 1, 1.0, 0.0, 0.0, 0.0
        if acts & (wants != WANTS_NOTHING):
            found, packed_low, size = _measure(
                row, (low, high, INF, top, scale), records, is_whole, wants, packed_low, size
            )
            count, total, mean, collision, deviation = found
        is_gathered = is_whole & (tl.load(stage + BRACKETS) != 0)
        centre, bracket = gathered(tallies, is_gathered)
        centre = tl.where(is_gathered, centre, centre_of(step_kind, top, mean, scale))
        edge, packed_low, size = _rank_edge(
            row, (low, high, centre, top, scale), step, total, bracket, packed_low, size
        )
        if step_kind == _FLOOR:
            gap = cuts.floor_gap(step, total, mean, collision, deviation)
            edge = tl.minimum(edge, cuts.value_at(gap, top, scale))
        if (step_kind >= _FLOOR) & (step_kind <= _KEEP_ENTROPY):  # the cuts from below
            low = tl.maximum(low, tl.minimum(edge, top))
        if step_kind == _KEEP_TYPICAL:
            high = tl.minimum(high, cuts.mirror(edge, centre))
        is_over = acts & (step_kind == _CEILING) & (load_float(step + _THRESHOLD) * total <= 1)
        if is_over | (step_kind == _KEEP_ENTROPY) | (high < top):
            low, high, top, saved, packed_low, size = _cut_by_survivors(
                row,
                (low, high, INF, top, scale),
                code,
                step,
                count,
                total,
                marks,
                packed_low,
                size,
            )
        if step_kind == _SCALE:
            scale = cuts.divide_scale(scale, load_float(step + _TEMPERATURE))
        if step_kind == _SCALE_BY_ENTROPY:
            temperature = cuts.entropy_temperature(step, count, total, mean)
            low = tl.where(temperature < _GREEDY_BELOW, top, low)
            scale = tl.where(
                temperature < _GREEDY_BELOW, scale, cuts.divide_scale(scale, temperature)
            )
        if step_kind == _BEND:
            square, cube = load_float(step + _SQUARE), load_float(step + _CUBE)
        if is_drawing:
            held, by_surprise = feedback.recall(ring, step), step_kind == _DRAW_UNDER_SURPRISE
            limit = cuts.value_at(tl.log(total) - held * LN2, top, scale)
            ranking = tl.where(by_surprise, tl.maximum(low, limit), low), high, INF, top, scale
            only, top, held, logprob = feedback.draw(
                row, ranking, step, rng, held, total, by_surprise
            )
            tl.store(state + LOGPROB, logprob)
            tl.store(state + HELD, held)
            low = top
        at, is_whole = at + STEP_SIZE, False
    tl.store(state + TOP, top)
    tl.store(state + LOW, low)
    tl.store(state + HIGH, high)
    tl.store(state + SCALE, scale)
    tl.store(state + SQUARE, square)
    tl.store(state + CUBE, cube)
    tl.store((state + ONLY).to(tl.pointer_type(tl.int32)), only)
    tl.store(state + SAVES, tl.where(saved > 0, 1.0, 0.0))


@triton.jit
def _measure(row, ranking, records, is_whole, wants, packed_low, size):
    """Return the live tokens' statistics, from the sums of `scan` if nothing has been cut yet."""
    _, _, vocab, _, packed, _ = row
    low, high, _, top, scale = ranking
    if is_whole:
        found = statistics(merge_chunks(records, vocab, top, scale), scale)
    else:
        packed_low, size = pack(row, low, packed_low, size)
        found = statistics(sum_packed(packed, size, low, high, top, scale, wants), scale)
    return found, packed_low, size


@triton.jit
def _rank_edge(row, ranking, step, total, bracket, packed_low, size):
    """Return the lower of the step's thresholds by mass and by count, or `+inf` for neither."""
    low, high, centre, top, scale = ranking
    count, least, most, wanted = bracket
    step_kind, rank = tl.load(step + KIND), tl.load(step + _RANK)
    # One loop serves both, so that the search is compiled once.
    turn, edge = tl.where((step_kind == _KEEP_MASS) | (step_kind == _KEEP_TYPICAL), 0, 1), INF
    while turn < tl.where(rank > 1, 2, 1):
        by_mass = turn == 0
        target = tl.where(by_mass, load_float(step + _MASS) * total, rank.to(tl.float32))
        weighted = low, high, centre, top, tl.where(by_mass, scale, 0.0)
        found, packed_low, size = find_edge(
            row,
            weighted,
            target,
            tl.where(by_mass, total, 0.0),
            (tl.where(by_mass, count, 0), least, most, wanted),
            packed_low,
            size,
        )
        edge, turn = tl.minimum(edge, found), turn + 1
    return edge, packed_low, size


@triton.jit
def _cut_by_survivors(row, ranking, code, step, count, total, marks, packed_low, size):
    """Finish a step that must look at the leading values themselves."""
    _, _, _, _, packed, work = row
    low, high, _, top, scale = ranking
    step_kind, bound, saved = tl.load(step + KIND), low, 0
    if step_kind == _CEILING:
        gap = tl.log(load_float(step + _THRESHOLD) * total)
        bound = tl.maximum(low, cuts.value_at(gap, top, scale))
    packed_low, size = pack(row, bound, packed_low, size)
    leading, least, most = sift(packed, size, work, ranking, bound, INF)
    if step_kind == _KEEP_TYPICAL:
        top = most
    else:
        above, _, _ = sift(work, leading, work, ranking, next_up(least), INF)
        if step_kind == _KEEP_ENTROPY:
            among = tl.minimum(leading, tl.load(step + _RANK))
            low = cuts.entropy_edge(step, work, above, among, least, top, scale)
        else:
            saved, best = cuts.find_saved(row, code, step, least, high, marks, False)
            if count - above + saved >= tl.load(step + _MIN_KEEP):
                cuts.find_saved(row, code, step, least, high, marks, True)
                high, top = least, best
            else:
                saved = 0
    return low, high, top, saved, packed_low, size
