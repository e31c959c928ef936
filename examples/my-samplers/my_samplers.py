"""One sampler, written twice: with a primitive, and as an array function."""

import math
from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

import samplers
from samplers.primitives import Call, Floor


@dataclass(frozen=True)
class RootP(samplers.Sampler):
    """Keep the tokens whose probability is at least `p` times the root of the best one's."""

    p: Annotated[float, Field(gt=0, le=1)]

    def lower(self, vocabulary):
        return [Floor(offset=math.log(self.p), best=0.5)]


@dataclass(frozen=True)
class RootPByHand(RootP):
    """The same, in array operations."""

    def lower(self, vocabulary):
        return [Call(self.cut)]

    def cut(self, xp, logits, history):
        weights = xp.exp(logits - xp.max(logits))
        probs = weights / xp.sum(weights)
        best = xp.max(probs)
        return xp.where(probs >= xp.minimum(self.p * best**0.5, best), logits, -math.inf)


@samplers.hookimpl
def register_samplers(register):
    register(RootP)
    register(RootPByHand)
