"""Runs an encoded program on one row."""

from __future__ import annotations

from typing import Any

import numpy as np

from samplers.backends.cpu import control, cuts, edits, feedback, filters, keyed, maps, ranked
from samplers.backends.cpu.bounded import read_bounded
from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.control import Past
from samplers.backends.cpu.draw import RngState, uniform
from samplers.backends.cpu.floats import INF, Ints
from samplers.backends.cpu.lists import nth_list
from samplers.backends.cpu.row import Row, add_logprob, needs_of_draw, read, start_stage, write
from samplers.backends.cpu.vectors import lane, spread
from samplers.backends.encoding import TOP, Code
from samplers.opcodes import KINDS, Kind
from samplers.primitives import Edit

_NOW: Any = np.int64(0)  # tokens back. numba would compile a function anew for a Python constant
_LAST_EDIT = max(int(kind) for primitive, kind in KINDS.items() if issubclass(primitive, Edit))


@kernel
def run(
    row: Row, code: Code, past: Past, rng: RngState, held: float, erases: bool
) -> tuple[float, bool]:
    """Run the steps, and return the new `held` and whether the last stage has yet to be written.

    `held` is the number of the program's `Draw`. `erases` says that the caller will write the row,
    so that dead parts may as well be erased early.
    """
    start_stage(row.stage)
    is_pending = False  # whether the stage may differ from the row in memory
    following: Any = np.int64(0)
    while following < len(code.steps):
        number, step = following, code.steps[following]
        following += 1 + step.test_count
        if step.kind == Kind.GATE:
            following += 0 if control.all_hold(code, number, past, _NOW) else step.skip
            continue
        if step.kind == Kind.FORCE:
            if control.force(row, code, number, past):
                return held, False
            continue
        if step.kind <= _LAST_EDIT:
            if is_pending and read(row, TOP):
                write(row)
            _edit(row, code, number, past)
        elif step.kind == Kind.SCALE:
            maps.scale(row.stage, step.temperature)
        elif step.kind == Kind.KEYED:
            output = past.tokens[max(len(past.tokens) - past.position, 0) :]
            if not keyed.is_repeat(step, output) and read(row, needs_of_draw(row.stage)):
                token = keyed.draw_keyed(row, step, output)
                add_logprob(row, token)
                keyed.narrow_to(row, token)
        elif _acts(step, rng) and _read_for(row, step, erases):
            if step.kind == Kind.DRAW_UNDER_SURPRISE:
                return feedback.draw_under_surprise(row, step, held, rng), False
            if step.kind == Kind.DRAW_NEAR_PROBABILITY:
                return feedback.draw_near_probability(row, step, held, rng), False
            _cut_or_map(row, step, code.ids[step.lists :])
        is_pending = step.kind > _LAST_EDIT and step.kind != Kind.BEND
    return held, is_pending and read(row, needs_of_draw(row.stage))


@lanewise
def _acts(step: Any, rng: RngState) -> bool:
    if step.kind != Kind.CEILING:
        return True
    chance = lane(uniform(rng, spread(np.int32(-1 - step.occurrence))), 0)
    return chance < np.float32(step.probability)


@lanewise
def _read_for(row: Row, step: Any, erases: bool) -> bool:
    by_count = step.kind == Kind.KEEP_BEST or step.kind == Kind.KEEP_ENTROPY
    by_gap = (
        step.kind == Kind.FLOOR and step.needs == TOP and step.deviation == 0 and step.min_keep <= 1
    )
    if not row.stage.is_read and (by_count or by_gap):
        read_bounded(row, step.count if by_count else 0, step.offset, erases)
    return read(row, step.needs)


@kernel
def _edit(row: Row, code: Code, number: int, past: Past) -> None:
    step, (tokens, position, _) = code.steps[number], past
    lists, floats = code.ids[step.lists :], code.floats[step.first : step.last]
    length = min(step.window, position if step.output_only else len(tokens))
    window = tokens[max(len(tokens) - length, 0) :]
    sought = max(len(window) - position * step.prompt_only, 0)
    if step.kind == Kind.PENALIZE_SEEN:
        edits.penalize_seen(row, step, window[:sought], nth_list(lists, 0))
    elif step.kind == Kind.PENALIZE_REPEATS:
        edits.penalize_repeats(row, window, sought, floats, lists)
    elif step.kind == Kind.BAN_REPEATS:
        edits.ban_repeats(row, window, sought, step.length, nth_list(lists, 0))
    elif step.kind == Kind.BIAS:
        edits.bias(row, nth_list(lists, 0), floats)
    elif step.kind == Kind.BAN and position < step.until:
        edits.ban(row, tokens, lists)
    elif step.kind == Kind.BIAS_PHRASES:
        edits.bias_phrases(row, tokens, lists, floats)
    elif step.kind == Kind.FILTER:
        filters.filter_tokens(row, step, tokens[max(len(tokens) - position, 0) :])
    elif step.kind == Kind.RAMP:
        since = code.steps[number + 1]
        age = control.age_of(code, since, past, _NOW)
        if since.least <= age < since.below and age >= step.origin:
            edits.ramp(row, step, nth_list(lists, 0), age - step.origin)


@kernel
def _cut_or_map(row: Row, step: Any, lists: Ints) -> None:
    if step.kind == Kind.FLOOR:
        cuts.keep_from(row, cuts.floor(row, step), step.min_keep)
    elif step.kind == Kind.KEEP_BEST:
        cuts.keep_from(row, INF, step.count)
    elif step.kind == Kind.KEEP_MASS:
        cuts.keep_from(row, cuts.mass_edge(row, step.mass), step.min_keep)
    elif step.kind == Kind.KEEP_CURVATURE:
        cuts.keep_from(row, ranked.curvature_edge(row, step.share), step.min_keep)
    elif step.kind == Kind.KEEP_ENTROPY:
        row.stage.low = ranked.entropy_edge(row, step.share, step.count)
    elif step.kind == Kind.KEEP_TYPICAL:
        cuts.keep_typical(row, step.mass, step.min_keep)
    elif step.kind == Kind.CEILING:
        cuts.ceiling(row, step, nth_list(lists, 0))
    elif step.kind == Kind.SCALE_BY_ENTROPY:
        maps.scale_by_entropy(row, step)
    elif step.kind == Kind.BEND:
        maps.bend(row, step)
