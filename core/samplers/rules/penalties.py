"""Rules that lower the logits of tokens already used."""

from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from samplers.chain import Sampler
from samplers.primitives import PenalizeSeen, Primitive
from samplers.rules.fields import Number, Scope, Window, reading
from samplers.vocabulary import Vocabulary


@dataclass(frozen=True)
class RepetitionPenalty(Sampler):
    """Scale down every token that has already appeared.

    A positive logit is divided by `penalty` and any other is multiplied by it. The result depends
    on the sign, so it differs between raw logits and log-probabilities.

    Keskar et al., "CTRL", 2019, arXiv:1909.05858.
    """

    penalty: Annotated[Number, Field(gt=0, description="1 is off; below 1 favours repeats.")]
    window: Window = None
    scope: Scope = "all"

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.penalty == 1:
            return []
        return [PenalizeSeen(divisor=self.penalty, **reading(self.window, self.scope))]


@dataclass(frozen=True)
class FrequencyPenalty(Sampler):
    """Subtract `penalty` from a token's logit for each time that it has appeared.

    As in the OpenAI API and vLLM, the prompt is left out by default. llama.cpp counts it.
    """

    penalty: Annotated[Number, Field(description="0 is off; below 0 favours repeats.")]
    window: Window = None
    scope: Scope = "output"

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.penalty == 0:
            return []
        return [PenalizeSeen(per_use=self.penalty, **reading(self.window, self.scope))]


@dataclass(frozen=True)
class PresencePenalty(Sampler):
    """Subtract `penalty` once from the logit of every token that has appeared.

    As in the OpenAI API and vLLM, the prompt is left out by default. llama.cpp counts it.
    """

    penalty: Annotated[Number, Field(description="0 is off; below 0 favours repeats.")]
    window: Window = None
    scope: Scope = "output"

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.penalty == 0:
            return []
        return [PenalizeSeen(once=self.penalty, **reading(self.window, self.scope))]
