"""A chain, changed to suit the rest of its request."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from samplers.chain import Chain
from samplers.primitives import Cut, Draw, Map, Primitive
from samplers.rules.reshaping import Temperature
from samplers.vocabulary import StandInVocabulary


def as_greedy(chain: Chain) -> Chain:
    """The chain under a request's `temperature=0`: its edits and grammar, then the best token."""
    vocabulary = StandInVocabulary()
    edits = (sampler for sampler in chain if not _only_reshapes(sampler.lower(vocabulary)))
    return Chain(*edits, Temperature(0))


def _only_reshapes(steps: list[Primitive]) -> bool:
    """A plugin's sampler may both ban and cut. One that draws could not stand before the best."""
    cuts = [isinstance(step, Cut | Map) for step in steps]
    return (any(cuts) and all(cuts)) or any(isinstance(step, Draw) for step in steps)


@functools.lru_cache(16)
def starting_after(chain: Chain, marker: str) -> Chain:
    """For a request that thinks first: its grammar gets `after=marker`, unless it has its own."""
    samplers: list[Any] = list(chain)
    for place, sampler in enumerate(samplers):
        if getattr(sampler, "after", "") is None and Chain(sampler).has_grammar:
            samplers[place] = dataclasses.replace(sampler, after=marker)
    return Chain(*samplers)
