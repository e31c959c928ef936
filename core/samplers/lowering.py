"""From samplers to primitives. A plugin's mistake is refused here, before it can harm a batch."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from samplers import limits
from samplers.errors import SamplerError, quote
from samplers.primitives import (
    ALL,
    Ban,
    Bend,
    Bias,
    Call,
    Ceiling,
    Cut,
    Draw,
    Edit,
    KeepEntropy,
    Mask,
    Observe,
    PenalizeRepeats,
    Primitive,
    ScaleByEntropy,
)
from samplers.vocabulary import Vocabulary

if TYPE_CHECKING:
    from samplers.chain import Sampler

_MAY_BE_NEGATIVE = {"per_use", "once", "offset", "best", "entropy", "deviation", "collision", "cap"}


def lower(samplers: Iterable[Sampler], vocabulary: Vocabulary) -> tuple[Primitive, ...]:
    steps: list[Primitive] = []
    drawer = None
    for sampler in samplers:
        try:
            lowered = sampler.lower(vocabulary)
            if not isinstance(lowered, list) or not all(map(_is_sound, lowered)):
                raise SamplerError(
                    "lower must return a list of primitives, with finite numbers in range and "
                    f"lists of token ids; got {quote(lowered)}."
                )
            for step in lowered:
                if isinstance(step, Mask | Observe):
                    continue
                if drawer:
                    raise SamplerError(
                        f"it cannot follow {drawer}, which draws the token. Move it earlier; a "
                        "chain can have only one sampler that draws, at its end."
                    )
                drawer = sampler.text_name if isinstance(step, Draw) else None
        except SamplerError as error:
            raise SamplerError(f"{sampler.text_name}: {error}") from None
        steps += lowered
        if sum(isinstance(step, Mask) for step in steps) > 1:
            raise SamplerError(f"{sampler.text_name}: a chain may have only one grammar.")
    return tuple(steps)


def count_stages(steps: Sequence[Primitive]) -> int:
    """How often a fused backend must write the row and read it anew.

    Within a stage a row is only an interval of its values and a temperature.
    """
    stages, has_cut, has_ended = 0, False, True
    for step in (step for step in steps if not isinstance(step, Mask | Observe)):
        if has_ended or isinstance(step, Call) or (has_cut and isinstance(step, Edit)):
            stages, has_cut = stages + 1, False
        has_cut |= isinstance(step, Cut | ScaleByEntropy)
        is_protected = isinstance(step, Ceiling) and len(step.protected) > 0
        has_ended = is_protected or isinstance(step, Bend | Call)
    return stages


def _is_sound(step: Any) -> bool:
    if type(step) not in (*ALL, Mask, Observe, Call):
        return False
    try:
        return all(_is_in_range(step, f) for f in dataclasses.fields(step)) and _has_its_own_bounds(
            step
        )
    except (TypeError, ValueError):
        return False


def _is_in_range(step: Primitive, field: dataclasses.Field[Any]) -> bool:
    value = getattr(step, field.name)
    if field.type == "float" and value != field.default:
        return math.isfinite(value) and (value >= 0 or field.name in _MAY_BE_NEGATIVE)
    if field.type == "int" or (field.type == "int | None" and value is not None):
        return isinstance(value, numbers.Integral) and 0 <= int(value) <= limits.INTEGER
    return True


def _has_its_own_bounds(step: Primitive) -> bool:
    match step:
        case PenalizeRepeats():
            firsts = {id(first): first for first, _ in step.breakers}.values()
            is_bounded = 0 < len(step.penalties) <= limits.SEQUENCE + 1
            return is_bounded and _are_finite(step.penalties) and all(map(_are_ids, firsts))
        case Bias():
            is_paired = len(step.tokens) == len(step.amounts)
            return is_paired and _are_ids(step.tokens) and _are_finite(step.amounts)
        case Ban():
            is_bounded = all(0 < len(phrase) <= limits.SEQUENCE for phrase in step.phrases)
            return is_bounded and _are_ids([token for phrase in step.phrases for token in phrase])
        case KeepEntropy():
            return 0 < step.count <= limits.RANKED
        case Mask():
            return callable(step.start)
        case Call():
            return callable(step.function) and step.window <= limits.CALL_WINDOW
        case Ceiling():
            return _are_ids(step.protected)
    return True


def _are_ids(tokens: Any) -> bool:
    ids = np.asarray(tokens)
    if ids.ndim != 1 or not ids.size:
        return ids.ndim == 1
    return ids.dtype.kind in "iu" and ids.min() >= 0 and ids.max() <= limits.INTEGER


def _are_finite(values: Any) -> bool:
    return np.ndim(values) == 1 and bool(np.isfinite(values).all())
