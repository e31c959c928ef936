"""Rules that keep the tokens above a floor, which each sets from the row's statistics."""

import math
from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from samplers.chain import Sampler
from samplers.primitives import Floor, Primitive
from samplers.rules.fields import MinKeep, Number, Share
from samplers.vocabulary import Vocabulary

_Cutoff = Annotated[Number, Field(ge=0, lt=1, description="0 is off. Usually about 0.0003.")]


@dataclass(frozen=True)
class MinP(Sampler):
    """Keep the tokens that are at least `p` times as likely as the best one.

    A token stays when `logit >= max(logit) + ln(p)`.

    Nguyen et al., "Turning Up the Heat", 2024, arXiv:2407.01082.
    """

    p: Annotated[Share, Field(description="0 is off.")]
    min_keep: MinKeep = 1

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.p == 0:
            return []
        return [Floor(best=1, offset=math.log(self.p), min_keep=self.min_keep)]


@dataclass(frozen=True)
class TopA(Sampler):
    """Keep the tokens whose probability is at least `a` times the square of the best one's.

    It cuts hard where the model is sure, and hardly at all where it is not.

    From RWKV, as in text-generation-webui.
    """

    a: Annotated[Share, Field(description="0 is off.")]

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [] if self.a == 0 else [Floor(best=2, offset=math.log(self.a))]


@dataclass(frozen=True)
class TopNSigma(Sampler):
    """Keep the tokens within `n` standard deviations of the best logit.

    The deviation is that of the live tokens' logits, so temperature does not change what is kept.
    text-generation-webui counts dropped tokens as logit 0.

    Tang et al., "Top-nσ", 2024, arXiv:2411.07641, as in llama.cpp.
    """

    n: Annotated[Number, Field(ge=0, description="0 is off.")]

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [] if self.n == 0 else [Floor(best=1, deviation=-self.n)]


@dataclass(frozen=True)
class Epsilon(Sampler):
    """Keep the tokens whose probability is at least `cutoff`, and always the best.

    Hewitt et al., "Truncation Sampling as Language Model Desmoothing", 2022, arXiv:2210.15191.
    """

    cutoff: _Cutoff

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [] if self.cutoff == 0 else [Floor(offset=math.log(self.cutoff))]


@dataclass(frozen=True)
class Eta(Sampler):
    """Keep the tokens above a probability floor that sinks where the model is unsure.

    The floor is `min(cutoff, sqrt(cutoff) * exp(-entropy))`.

    Hewitt et al., "Truncation Sampling as Language Model Desmoothing", 2022, arXiv:2210.15191.
    """

    cutoff: _Cutoff

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.cutoff == 0:
            return []
        return [Floor(offset=math.log(self.cutoff) / 2, entropy=-1, cap=math.log(self.cutoff))]


@dataclass(frozen=True)
class PLess(Sampler):
    """Keep the tokens that are at least as likely as a drawn token is on average.

    That average is the sum of the squared probabilities. There is nothing to tune.

    "p-less sampling", 2025, arXiv:2509.23234.
    """

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [Floor(collision=1)]
