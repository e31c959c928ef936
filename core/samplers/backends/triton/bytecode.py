"""Splits a program into stages, and lays it out as the int32 bytecode that the kernels read."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplers import primitives as p
from samplers import walking
from samplers.backends.encoding import STEP, TOP, encode
from samplers.backends.program import Program, reach_of
from samplers.backends.triton import layout

_FLOAT32, _INT32 = np.finfo(np.float32), np.iinfo(np.int32)
_AMOUNTS = "per_use", "once", "penalties", "amounts"  # the fields of edits that are added to logits


@dataclasses.dataclass
class Stage:
    """Indices of a stage's steps: edits, then temperatures, then the other cuts and maps."""

    edits: list[int] = dataclasses.field(default_factory=list)
    scales: list[int] = dataclasses.field(default_factory=list)
    cuts: list[int] = dataclasses.field(default_factory=list)
    brackets: bool = False  # its first cut is by mass
    writes: bool = False
    marks: bool = False


class Bytecode(NamedTuple):
    words: NDArray[np.int32]
    stages: list[Stage]


def build(program: Program, is_half: bool) -> Bytecode:
    parts = [part for stage in walking.stages(program.steps) for part in _edits_first(stage)]
    steps = tuple(step for part in parts for step in part)
    stages, code = _describe(parts, is_half), encode(steps, program.earlier_ceilings)
    first_step = (len(stages) + 1) * layout.STAGE_SIZE.value
    first_id = first_step + len(steps) * layout.STEP_SIZE.value
    first_float = first_id + len(code.ids)
    wants = np.select(
        [code.steps["deviation"] != 0, code.steps["needs"] > TOP],
        [layout.WANTS_SPREAD.value, layout.WANTS_WEIGHTS.value],
        layout.WANTS_NOTHING.value,
    )

    def span(places: list[int]) -> list[int]:
        ends = [places[0], places[-1] + 1] if places else [0, 0]
        return [first_step + end * layout.STEP_SIZE.value for end in ends]

    records = []
    for number, stage in enumerate(stages):
        scale = 1.0
        for place in stage.scales:
            scale = _within_float32(scale / _within_float32(steps[place].temperature))  # type: ignore[attr-defined]
        records += [
            *span(stage.edits),
            *span(stage.cuts),
            int(_bits(scale)),
            wants[stage.cuts[0]] if stage.cuts else 0,
            stage.brackets,
            is_half and number == 0 and bool(stage.edits),
            is_half and (number > 0 or bool(stage.edits)),
            stage.writes,
            is_half and stage is not stages[-1],
            *_reaches([steps[place] for place in stage.edits]),
        ]
    columns = {name: _column(code.steps[name]) for name in STEP.names or ()}
    for name, start in ("lists", first_id), ("first", first_float), ("last", first_float):
        columns[name] += start
    columns["wants"] = wants.astype(np.int32)
    columns["rank"] = np.array([_rank(step) for step in steps], np.int32)
    table = np.stack([columns[name] for name in layout.STEP_FIELDS], axis=1)
    blank = [0] * layout.STAGE_SIZE.value
    words = [np.array(records + blank), table.ravel(), code.ids, _bits(code.floats)]
    return Bytecode(np.concatenate(words).astype(np.int32), stages)


def _edits_first(stage: list[p.Primitive]) -> list[list[p.Primitive]]:
    """Move a stage's edits ahead of its temperatures, since the kernels edit first.

    An edit too large to be moved starts a further stage, so the result is a list of them.
    """
    moved = list(stage)
    for last in range(len(moved)):
        for place in range(last, 0, -1):
            scale, step = moved[place - 1 : place + 1]
            if not (isinstance(scale, p.Scale) and isinstance(step, p.Edit)):
                break
            names = [name for name in _AMOUNTS if hasattr(step, name)]
            given = {name: np.asarray(getattr(step, name), np.float64) for name in names}
            most = float(_FLOAT32.max) / 2 / max(scale.temperature, 1)
            if any((np.abs(amounts) > most).any() for amounts in given.values()):
                break  # it would saturate at another value
            scaled = {name: (given[name] * scale.temperature).tolist() for name in names}
            moved[place - 1 : place + 1] = dataclasses.replace(step, **scaled), scale  # type: ignore[type-var]
    parts: list[list[p.Primitive]] = []
    for step in moved:
        if not parts or (isinstance(step, p.Edit) and not isinstance(parts[-1][-1], p.Edit)):
            parts.append([])
        parts[-1].append(step)
    return parts


def _describe(parts: list[list[p.Primitive]], is_half: bool) -> list[Stage]:
    stages, places = [Stage() for _ in parts], itertools.count()
    for stage, steps in zip(stages, parts, strict=True):
        for step, place in zip(steps, places, strict=False):
            if isinstance(step, p.Edit):
                stage.edits.append(place)
            elif isinstance(step, p.Scale) and not stage.cuts:
                stage.scales.append(place)
            else:
                stage.cuts.append(place)
            stage.brackets |= stage.cuts == [place] and isinstance(step, p.KeepMass | p.KeepTypical)
            stage.marks |= isinstance(step, p.Ceiling) and len(step.protected) > 0
        stage.marks |= bool(stage.edits)
        stage.writes = bool(stage.scales or stage.cuts)
    if is_half and stages:  # the last stage brings the row back from float32
        stages[-1].writes = True
    return stages


def _reaches(edits: list[p.Primitive]) -> list[int]:
    """Return how many of the newest tokens these edits read: of all, and of the output alone."""
    reaches = [0, 0]
    for step in edits:
        is_output_only = int(isinstance(step, p.HistoryEdit) and step.output_only)
        reaches[is_output_only] = max(reaches[is_output_only], reach_of(step))
    return reaches


def _rank(step: Any) -> int:
    """Return how many of the top tokens the step must find."""
    if isinstance(step, p.KeepBest | p.KeepEntropy):
        return step.count
    return step.min_keep if isinstance(step, p.Floor | p.KeepMass | p.KeepTypical) else 1


def _column(values: Any) -> NDArray[np.int32]:
    if values.dtype.kind == "f":
        return _bits(values)
    return np.clip(values, _INT32.min, _INT32.max).astype(np.int32)


def _bits(values: Any) -> NDArray[np.int32]:
    return (
        np.clip(values, float(_FLOAT32.min), float(_FLOAT32.max)).astype(np.float32).view(np.int32)
    )


def _within_float32(scale: float) -> float:
    return min(max(scale, float(_FLOAT32.tiny)), float(_FLOAT32.max))
