"""Runs an encoded program on one row."""

from __future__ import annotations

from typing import Any

import numpy as np

from samplers import primitives
from samplers.backends.cpu import cuts, edits, feedback, maps, ranked
from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.draw import Dice, uniform
from samplers.backends.cpu.erasing import read_erasing
from samplers.backends.cpu.floats import INF, Ints
from samplers.backends.cpu.row import Row, read, start_stage, write
from samplers.backends.cpu.vectors import lane, spread
from samplers.backends.encoding import KINDS, TOP, Code

PENALIZE_SEEN = KINDS.index(primitives.PenalizeSeen)
PENALIZE_REPEATS = KINDS.index(primitives.PenalizeRepeats)
BAN_REPEATS = KINDS.index(primitives.BanRepeats)
BIAS = KINDS.index(primitives.Bias)
BAN = KINDS.index(primitives.Ban)
FLOOR = KINDS.index(primitives.Floor)
KEEP_BEST = KINDS.index(primitives.KeepBest)
KEEP_MASS = KINDS.index(primitives.KeepMass)
KEEP_TYPICAL = KINDS.index(primitives.KeepTypical)
KEEP_CURVATURE = KINDS.index(primitives.KeepCurvature)
KEEP_ENTROPY = KINDS.index(primitives.KeepEntropy)
CEILING = KINDS.index(primitives.Ceiling)
SCALE = KINDS.index(primitives.Scale)
SCALE_BY_ENTROPY = KINDS.index(primitives.ScaleByEntropy)
BEND = KINDS.index(primitives.Bend)
DRAW_UNDER_SURPRISE = KINDS.index(primitives.DrawUnderSurprise)
DRAW_NEAR_PROBABILITY = KINDS.index(primitives.DrawNearProbability)
LAST_EDIT = max(number for number, kind in enumerate(KINDS) if issubclass(kind, primitives.Edit))


@kernel
def run(row: Row, code: Code, tokens: Ints, position: int, dice: Dice, held: float) -> float:
    """`tokens` is the prompt and the output, and `position` the length of the output.

    `held` is the number of the program's `Draw`. Its new value is returned.
    """
    start_stage(row.stage)
    is_pending = False  # whether the stage may differ from the row in memory
    for number in range(len(code.steps)):
        step = code.steps[number]
        lists = code.ids[step.lists :]
        if step.kind <= LAST_EDIT:
            if is_pending and read(row, TOP):
                write(row)
            _edit(row, step, lists, code.floats[step.first : step.last], tokens, max(position, 0))
        elif step.kind == SCALE:
            maps.scale(row.stage, step.temperature)
        elif _acts(step, dice) and _read_for(row, step):
            if step.kind == DRAW_UNDER_SURPRISE:
                return feedback.draw_under_surprise(row, step, held, dice)
            if step.kind == DRAW_NEAR_PROBABILITY:
                return feedback.draw_near_probability(row, step, held, dice)
            _cut_or_map(row, step, lists)
        is_pending = step.kind > LAST_EDIT and step.kind != BEND
    if is_pending and read(row, TOP):
        write(row)
    return held


@lanewise
def _acts(step: Any, dice: Dice) -> bool:
    if step.kind != CEILING:
        return True
    chance = lane(uniform(dice, spread(np.int32(-1 - step.occurrence))), 0)
    return chance < np.float32(step.probability)


@lanewise
def _read_for(row: Row, step: Any) -> bool:
    by_count = step.kind == KEEP_BEST or step.kind == KEEP_ENTROPY
    by_gap = step.kind == FLOOR and step.needs == TOP and step.deviation == 0 and step.min_keep <= 1
    if not row.stage.is_read and (by_count or by_gap):
        read_erasing(row, step.count if by_count else 0, step.offset)
    return read(row, step.needs)


@kernel
def _edit(row: Row, step: Any, lists: Ints, floats: Any, tokens: Ints, position: int) -> None:
    length = min(step.window, position if step.output_only else len(tokens))
    window = tokens[max(len(tokens) - length, 0) :]
    if step.kind == PENALIZE_SEEN:
        edits.penalize_seen(row, step, window)
    elif step.kind == PENALIZE_REPEATS:
        edits.penalize_repeats(row, window, floats, lists)
    elif step.kind == BAN_REPEATS:
        edits.ban_repeats(row, window, step.length)
    elif step.kind == BIAS:
        edits.bias(row, edits.nth_list(lists, 0), floats)
    elif step.kind == BAN and position < step.until:
        edits.ban(row, tokens, lists)


@kernel
def _cut_or_map(row: Row, step: Any, lists: Ints) -> None:
    if step.kind == FLOOR:
        cuts.keep_from(row, cuts.floor(row, step), step.min_keep)
    elif step.kind == KEEP_BEST:
        cuts.keep_from(row, INF, step.count)
    elif step.kind == KEEP_MASS:
        cuts.keep_from(row, cuts.mass_edge(row, step.mass), step.min_keep)
    elif step.kind == KEEP_CURVATURE:
        cuts.keep_from(row, ranked.curvature_edge(row, step.share), step.min_keep)
    elif step.kind == KEEP_ENTROPY:
        row.stage.low = ranked.entropy_edge(row, step.share, step.count)
    elif step.kind == KEEP_TYPICAL:
        cuts.keep_typical(row, step.mass, step.min_keep)
    elif step.kind == CEILING:
        cuts.ceiling(row, step, edits.nth_list(lists, 0))
    elif step.kind == SCALE_BY_ENTROPY:
        maps.scale_by_entropy(row, step)
    elif step.kind == BEND:
        maps.bend(row, step)
