"""A chain, changed to suit the rest of its request."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from samplers.chain import Chain
from samplers.primitives import Cut, Draw, Map
from samplers.rules.reshaping import Temperature
from samplers.vocabulary import StandInVocabulary


def as_greedy(chain: Chain) -> Chain:
    """The chain under a request's `temperature=0`: its edits and grammar, then the best token."""
    vocabulary = StandInVocabulary()
    edits = (
        sampler
        for sampler in chain
        if not any(isinstance(step, Cut | Map | Draw) for step in sampler.lower(vocabulary))
    )
    return Chain(*edits, Temperature(0))


@functools.lru_cache(16)
def starting_after(chain: Chain, marker: str) -> Chain:
    """For a request that thinks first: its grammar gets `after=marker`, unless it has its own."""
    samplers: list[Any] = list(chain)
    for place, sampler in enumerate(samplers):
        if getattr(sampler, "after", "") is None and Chain(sampler).has_grammar:
            samplers[place] = dataclasses.replace(sampler, after=marker)
    return Chain(*samplers)
