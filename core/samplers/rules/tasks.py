"""Rules that steer an output's length, its phrases, or its use of the prompt."""

import math
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic.dataclasses import dataclass

from samplers import limits, primitives
from samplers.chain import Sampler
from samplers.chain.arguments import Allowed
from samplers.primitives import Age, Bias, Gate, PenalizeRepeats, PenalizeSeen, Primitive, Ramp
from samplers.rules.fields import Flag, Integer, Number, Phrase, TokenId, as_pairs
from samplers.rules.phrases import count_texts, encodings_by_phrase
from samplers.vocabulary import Vocabulary


@dataclass(frozen=True)
class LengthBias(Sampler):
    """Make outputs shorter or longer, by a bias on the end tokens that grows with the length.

    After `n` tokens it adds `amount * (n / 10) ** power`, held within ±10,000.

    It is `GenLengthLogitsProcessor` of NVIDIA's logits-processor-zoo, which also stops once the
    token has appeared.
    """

    amount: Annotated[Number, Field(description="0 is off; below 0 lengthens.")]
    power: Annotated[Number, Field(ge=0, le=8, description="1 grows in a straight line.")] = 2
    tokens: Annotated[
        tuple[TokenId, ...] | None,
        Field(description="None is the end tokens."),
        Allowed("a list of token ids, or None"),
    ] = None

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.amount == 0:
            return []
        vocabulary.check("tokens", self.tokens or ())
        tokens = vocabulary.end_tokens if self.tokens is None else sorted(set(self.tokens))
        return [Ramp(tokens, amount=self.amount, unit=10, power=self.power)] if tokens else []


@dataclass(frozen=True)
class LengthDecay(Sampler):
    """Raise the end tokens' logits exponentially, once the output has `start` tokens.

    After `n` tokens a logit `x` gains `abs(x) * (factor ** (n - start) - 1)`, held within ±10,000.

    It is transformers' `exponential_decay_length_penalty`.
    """

    start: Annotated[Integer, Field(ge=0)]
    factor: Annotated[Number, Field(gt=0, description="1 is off; below 1 lengthens.")]

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.factor == 1:
            return []
        return [Ramp(vocabulary.end_tokens, growth=math.log(self.factor), origin=self.start)]


@dataclass(frozen=True)
class PhraseBias(Sampler):
    """Add a number to the last token of a phrase, whenever the history ends with the rest of it.

    Phrases are found as `ban` finds them. Gains for one token add up.

    It is transformers' `sequence_bias`.
    """

    entries: Annotated[
        tuple[tuple[Phrase, Number], ...],
        BeforeValidator(as_pairs),
        Field(max_length=limits.ENCODINGS.most, description="[] is off."),
        Allowed("up to 1,024 pairs of a string or a list of token ids, and a finite number"),
    ]

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        runs = encodings_by_phrase("entries", [phrase for phrase, _ in self.entries], vocabulary)
        pairs = [
            (run, gain)
            for own, (_, gain) in zip(runs, self.entries, strict=True)
            for run in own
            # If the space in front is a token by itself, the phrase would count twice.
            if run is own[0] or run[-len(own[0]) :] != own[0]
        ]
        return [primitives.BiasPhrases(*zip(*pairs, strict=True))] if pairs else []

    def spends(self) -> Mapping[limits.Budget, int]:
        return {limits.ENCODINGS: count_texts([phrase for phrase, _ in self.entries])}


@dataclass(frozen=True)
class CitePrompt(Sampler):
    """Favour the prompt's tokens, so that an answer stays close to its source.

    Each token in the prompt gains `boost` once. Each that stands there right after a use of the
    output's last token also gains `follow` once.

    It is `CiteFromPromptLogitsProcessor` of NVIDIA's logits-processor-zoo.
    """

    boost: Annotated[Number, Field(description="Below 0, the prompt is avoided.")] = 1
    follow: Annotated[Number, Field(description="Above 0, it favours copying.")] = 0
    end: Annotated[Flag, Field(description="The end tokens gain `boost` too.")] = True

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        steps: list[Primitive] = []
        if self.boost:
            ends = vocabulary.end_tokens if self.end else ()
            steps.append(PenalizeSeen(once=-self.boost, prompt_only=True, protected=ends))
            steps += [Bias(ends, [self.boost] * len(ends))] if ends else []
        if self.follow:
            following = PenalizeRepeats([0, -self.follow], prompt_only=True)
            steps.append(Gate([Age(least=1)], [following]))
        return steps
