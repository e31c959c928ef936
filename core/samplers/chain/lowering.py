"""Turns samplers into primitives."""

from collections.abc import Iterable

from samplers.chain import soundness
from samplers.chain.sampler import Condition, Sampler
from samplers.errors import SamplerError
from samplers.primitives import Draw, Force, Gate, Keyed, Mask, Observe, Primitive, Test
from samplers.vocabulary import Vocabulary
from samplers.walking import flattened


def lower(samplers: Iterable[Sampler], vocabulary: Vocabulary) -> tuple[Primitive, ...]:
    """Return the primitives of all the samplers in order, checked."""
    steps: list[Primitive] = []
    drawer = None
    for sampler in samplers:
        try:
            lowered = sampler.lower(vocabulary)
            soundness.check(lowered)
            for step in lowered:
                if isinstance(step, Mask | Observe) or _only_forces(step):
                    continue
                if drawer:
                    raise SamplerError(
                        f"it cannot follow {drawer}, which draws the token. Move it earlier; a "
                        "chain can have only one sampler that draws, at its end."
                    )
                drawer = sampler.text_name if isinstance(step, Draw | Keyed) else None
        except SamplerError as error:
            raise SamplerError(f"{sampler.text_name}: {error}") from None
        steps += lowered
        if sum(isinstance(step, Mask) for step in steps) > 1:
            raise SamplerError(f"{sampler.text_name}: a chain may have only one grammar.")
    return tuple(steps)


def _only_forces(step: Primitive) -> bool:
    """Return whether a step only forces text. It then acts first, and so may follow a draw."""
    return all(isinstance(one, Force | Gate | Test) for one in flattened([step]))


def lower_conditions(
    conditions: Iterable[Condition], vocabulary: Vocabulary
) -> tuple[Primitive, ...]:
    """Return the tests of all the conditions, checked."""
    tests: list[Primitive] = []
    for condition in conditions:
        try:
            soundness.check(lowered := condition.lower(vocabulary), is_condition=True)
        except SamplerError as error:
            raise SamplerError(f"{condition.text_name}: {error}") from None
        tests += lowered
    return tuple(tests)
