"""A chain, changed to suit the rest of its request."""

from __future__ import annotations

from samplers import limits
from samplers.chain import Chain
from samplers.chain.cache import BoundedCache
from samplers.chain.parser import size_of
from samplers.chain.trust import already_checked
from samplers.primitives import Cut, Draw, Map, Primitive
from samplers.rules.reshaping import Temperature
from samplers.vocabulary import StandInVocabulary


def as_greedy(chain: Chain) -> Chain:
    """Return the chain under a request's `temperature=0`: edits and grammar, then argmax."""
    vocabulary = StandInVocabulary()
    edits = (sampler for sampler in chain if not _only_reshapes(sampler.lower(vocabulary)))
    return Chain(*edits, Temperature(0))


def _only_reshapes(steps: list[Primitive]) -> bool:
    """A plugin's sampler may both ban and cut. One that draws could not stand before the best."""
    cuts = [isinstance(step, Cut | Map) for step in steps]
    return (any(cuts) and all(cuts)) or any(isinstance(step, Draw) for step in steps)


_variants: BoundedCache[Chain] = BoundedCache(limits.CACHE_BYTES)


def starting_after(chain: Chain, marker: str) -> Chain:
    """Return the chain for a request that thinks first, so that a grammar waits for `marker`."""
    if (variant := _variants.get((chain, marker))) is None:
        with already_checked():
            variant = Chain(*(sampler.starting_after(marker) for sampler in chain))
        _variants.put((chain, marker), variant, 2 * size_of(variant))
    return variant
