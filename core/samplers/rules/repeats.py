"""Rules against repeating a run of tokens."""

import functools
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from samplers import limits
from samplers.chain import Sampler
from samplers.chain.arguments import Allowed
from samplers.primitives import BanRepeats, Breaker, PenalizeRepeats, Primitive, TokenIds
from samplers.rules.fields import (
    Integer,
    Number,
    Protect,
    Scope,
    ShortIds,
    ShortText,
    Window,
    reading,
)
from samplers.rules.phrases import count_texts, protected_by
from samplers.vocabulary import Vocabulary

_HIGHEST_PENALTY = 1e4


@dataclass(frozen=True)
class NoRepeatNgram(Sampler):
    """Mask every token that would complete a run of `n` tokens seen before.

    If that would mask every live token, the step is skipped. transformers empties the row.
    """

    n: Annotated[Integer, Field(ge=0, le=limits.NGRAM, description="0 is off.")]
    window: Window = None
    scope: Scope = "all"
    protect: Protect = ()

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.n == 0:
            return []
        protected = protected_by(self.protect, vocabulary)
        return [BanRepeats(self.n - 1, protected, **reading(self.window, self.scope))]

    def spends(self) -> Mapping[limits.Budget, int]:
        return {limits.SEARCHES: count_texts(self.protect)}


@dataclass(frozen=True)
class Dry(Sampler):
    """Penalise the token that would continue a repeat, more for each token already repeated.

    A token that would continue a repeat of `n >= allowed_length` tokens loses
    `multiplier * base ** (n - allowed_length)`, at most 10,000. `n` counts up to 64, and only the
    tokens after the last breaker. A text breaker matches every token that contains it, and text
    that starts at the end of one token and goes on in the next. It can miss a character that is
    split over several tokens: give that breaker as token ids.

    Over the prompt DRY corrupts paths, URLs and code that the model should copy: use
    `scope="output"` for such work.

    "Don't Repeat Yourself", text-generation-webui pull request 5677, with llama.cpp's matching.
    """

    multiplier: Annotated[Number, Field(ge=0, description="0 is off.")]
    base: Annotated[Number, Field(ge=1, description="Growth for each further token.")] = 1.75
    allowed_length: Annotated[
        Integer, Field(ge=1, le=limits.SEQUENCE, description="The shortest repeat penalised.")
    ] = 2
    window: Window = None
    breakers: Annotated[
        tuple[ShortText | ShortIds, ...],
        Field(max_length=limits.SEARCHES.most, description="No repeat reaches across these."),
        Allowed("a list of up to 256 strings or lists of token ids, each 1 to 64 long"),
    ] = ("\n", ":", '"', "*")
    scope: Scope = "all"

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.multiplier == 0:
            return []
        return [
            PenalizeRepeats(
                self._penalties(),
                self._token_breakers(vocabulary),
                **reading(self.window, self.scope),
            )
        ]

    def _penalties(self) -> list[float]:
        """Return the penalty for each length of repeat, up to where it stops growing."""
        penalties = [0.0] * self.allowed_length + [min(self.multiplier, _HIGHEST_PENALTY)]
        while len(penalties) <= limits.SEQUENCE and penalties[-1] < _HIGHEST_PENALTY:
            penalties.append(min(penalties[-1] * self.base, _HIGHEST_PENALTY))
        return penalties

    def _token_breakers(self, vocabulary: Vocabulary) -> list[Breaker]:
        breakers: list[Breaker] = []
        heads: list[TokenIds] = []
        remainders: list[str] = []
        ending_with = functools.cache(vocabulary.ending_with)  # breakers often start alike
        for breaker in dict.fromkeys(self.breakers):
            if not isinstance(breaker, str):
                vocabulary.check("breakers", breaker)
                breakers.append((breaker[:1], breaker[1:]))
                continue
            whole = vocabulary.containing(breaker)
            breakers.append((whole, ()))
            for split in range(1, len(breaker)):
                head = ending_with(breaker[:split])
                if len(head) and len(whole):
                    head = np.setdiff1d(head, whole, assume_unique=True)
                if len(head):
                    heads.append(head)
                    remainders.append(breaker[split:])
        return breakers + list(zip(heads, vocabulary.encode_within(remainders), strict=True))

    def spends(self) -> Mapping[limits.Budget, int]:
        return {limits.SEARCHES: len(self.breakers)}
