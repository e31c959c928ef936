"""A chain, changed to suit the rest of its request."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from samplers import limits
from samplers.chain import Chain, Sampler
from samplers.chain.cache import BoundedCache
from samplers.chain.parser import size_of
from samplers.chain.trust import already_checked
from samplers.primitives import Cut, Draw, Keyed, Map, Primitive
from samplers.rules.control import When
from samplers.rules.reshaping import Temperature
from samplers.vocabulary import StandInVocabulary


def as_greedy(chain: Chain) -> Chain:
    """Return the chain under a request's `temperature=0`: edits and grammar, then argmax."""
    edits = (one.keeping(_edits) if isinstance(one, When) else one for one in chain if _edits(one))
    return Chain(*edits, Temperature(0))


def _edits(sampler: Sampler) -> bool:
    return not _only_reshapes(sampler.lower(StandInVocabulary()))


def _only_reshapes(steps: list[Primitive]) -> bool:
    """Return whether the steps only truncate or rescale, or else pick the token.

    A plugin's sampler may both ban and cut. One that draws could not stand before the best.
    """
    cuts = [isinstance(step, Cut | Map) for step in steps]
    return (any(cuts) and all(cuts)) or any(isinstance(step, Draw | Keyed) for step in steps)


_variants: BoundedCache[Chain] = BoundedCache(limits.CACHE_BYTES)


def starting_after(chain: Chain, marker: str) -> Chain:
    """Return the chain for a request that thinks first, so that a grammar waits for `marker`."""
    return _variant(chain, marker, lambda sampler: sampler.starting_after(marker))


def with_markers(chain: Chain, markers: tuple[str | None, str | None] | None) -> Chain:
    """Return the chain with a reasoning parser's opener and closer in place of the defaults."""
    opener, closer = ((marker or "").strip() for marker in markers or ("", ""))
    if not (opener and closer and any(sampler.is_conditional for sampler in chain)):
        return chain
    return _variant(chain, markers, lambda sampler: sampler.with_markers(opener, closer))


def _variant(chain: Chain, key: Hashable, change: Callable[[Sampler], Sampler]) -> Chain:
    if (variant := _variants.get((chain, key))) is None:
        with already_checked():
            variant = Chain(*map(change, chain))
        _variants.put((chain, key), variant, 2 * size_of(variant))
    return variant
