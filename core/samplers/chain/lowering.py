"""From samplers to primitives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from samplers.chain import soundness
from samplers.errors import SamplerError
from samplers.primitives import (
    Bend,
    Call,
    Ceiling,
    Cut,
    Draw,
    Edit,
    Mask,
    Observe,
    Primitive,
    ScaleByEntropy,
)
from samplers.vocabulary import Vocabulary

if TYPE_CHECKING:
    from samplers.chain import Sampler


def lower(samplers: Iterable[Sampler], vocabulary: Vocabulary) -> tuple[Primitive, ...]:
    steps: list[Primitive] = []
    drawer = None
    for sampler in samplers:
        try:
            lowered = sampler.lower(vocabulary)
            soundness.check(lowered)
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
