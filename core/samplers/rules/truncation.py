"""Rules that drop tokens by their rank, and leave the other logits as they are."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from samplers import limits
from samplers.chain import Sampler
from samplers.primitives import (
    Ceiling,
    KeepBest,
    KeepCurvature,
    KeepEntropy,
    KeepMass,
    KeepTypical,
    Primitive,
)
from samplers.rules.fields import Flag, Integer, MinKeep, Number, Protect, Share
from samplers.rules.phrases import count_texts, protected_by
from samplers.vocabulary import Vocabulary


@dataclass(frozen=True)
class TopK(Sampler):
    """Keep the `k` most likely tokens.

    Tokens that tie with the last one stay too. llama.cpp cuts at exactly `k`.

    Fan et al., "Hierarchical Neural Story Generation", 2018, arXiv:1805.04833.
    """

    k: Annotated[Integer, Field(ge=0, description="0 is off.")]

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [] if self.k == 0 else [KeepBest(self.k)]


@dataclass(frozen=True)
class TopP(Sampler):
    """Keep the fewest most likely tokens whose probabilities add up to `p`.

    Holtzman et al., "The Curious Case of Neural Text Degeneration", 2019, arXiv:1904.09751.
    """

    p: Annotated[Share, Field(description="1 is off; 0 keeps the best token.")]
    min_keep: MinKeep = 1

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [] if self.p == 1 else [KeepMass(self.p, self.min_keep)]


@dataclass(frozen=True)
class Typical(Sampler):
    """Keep the tokens whose surprise is nearest the average, up to a total probability of `p`.

    Tokens are ranked by `abs(-ln(probability) - entropy)`, so the best token may go.

    Meister et al., "Locally Typical Sampling", 2022, arXiv:2202.00666.
    """

    p: Annotated[Share, Field(description="1 is off.")]
    min_keep: MinKeep = 1

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [] if self.p == 1 else [KeepTypical(self.p, self.min_keep)]


@dataclass(frozen=True)
class TailFree(Sampler):
    """Truncate the tail, where the curve of sorted probabilities has flattened out.

    It keeps the best token, and one more for each running sum of the curve's absolute second
    differences that is at most `z` of their total. The last two ranks always go, so it bites hard
    after a small `top_k`. With under three tokens or a straight curve, all stay.

    Bricken, "Tail Free Sampling", 2019, as in text-generation-webui.
    """

    z: Annotated[Share, Field(description="1 is off.")]
    min_keep: MinKeep = 1

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [] if self.z == 1 else [KeepCurvature(self.z, self.min_keep)]


@dataclass(frozen=True)
class TopH(Sampler):
    """Keep the most likely tokens that together hold at most `h` of the entropy.

    By definition it looks only at the best 100 tokens, renormalised. The best one always stays.

    "Top-H Decoding", 2025, arXiv:2509.02510, as in transformers, where 1 still cuts to 100 tokens.
    """

    h: Annotated[Number, Field(gt=0, le=1, description="1 is off.")]

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [] if self.h == 1 else [KeepEntropy(self.h, count=100)]


@dataclass(frozen=True)
class Xtc(Sampler):
    """Now and then, mask the top choices: all tokens above `threshold` but the least likely.

    End tokens and line breaks are dropped like any other when they lead, which makes text run on:
    `protect` and `protect_end` keep them. A protected token saves only itself.

    "Exclude Top Choices", text-generation-webui pull request 6335, as in llama.cpp.
    """

    probability: Annotated[Share, Field(description="The chance of acting at a step. 0 is off.")]
    threshold: Annotated[Share, Field(description="Above 0.5, nothing is ever masked.")] = 0.1
    min_keep: Annotated[MinKeep, Field(description="Nothing goes if fewer would be left.")] = 1
    protect: Protect = ()
    protect_end: Annotated[Flag, Field(description="Also protect the end tokens.")] = False

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.probability == 0:
            return []
        ends = vocabulary.end_tokens if self.protect_end else ()
        protected = np.append(protected_by(self.protect, vocabulary), np.array(ends, np.int64))
        return [Ceiling(self.probability, self.threshold, self.min_keep, protected)]

    def spends(self) -> Mapping[limits.Budget, int]:
        return {limits.SEARCHES: count_texts(self.protect)}
