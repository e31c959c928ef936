"""Turns samplers into primitives."""

from collections.abc import Iterable

from samplers.chain import soundness
from samplers.chain.sampler import Sampler
from samplers.errors import SamplerError
from samplers.primitives import Draw, Mask, Observe, Primitive
from samplers.vocabulary import Vocabulary


def lower(samplers: Iterable[Sampler], vocabulary: Vocabulary) -> tuple[Primitive, ...]:
    """Return the primitives of all the samplers in order, checked."""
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
