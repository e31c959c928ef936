"""Rules for tokens and phrases that the caller names."""

import collections
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.dataclasses import dataclass

from samplers import limits, primitives
from samplers.chain import Sampler
from samplers.chain.arguments import Allowed
from samplers.chain.syntax import write_call
from samplers.primitives import Bias, Primitive
from samplers.rules.fields import Integer, Number, ShortIds, Text, TokenId, as_pairs
from samplers.rules.phrases import count_texts, encodings_of
from samplers.vocabulary import Vocabulary, end_token_phrases

_Pairs = tuple[tuple[Any, float], ...]
_HIGHEST_BIAS = 1e300  # far past float32, where it saturates anyway, and sums stay finite


def _summed(pairs: Any) -> _Pairs:
    """Return one pair for each key with its biases summed, sorted with ids before text."""
    sums: dict[Any, float] = collections.defaultdict(float)
    for key, bias in pairs:
        sums[key] = min(max(sums[key] + bias, -_HIGHEST_BIAS), _HIGHEST_BIAS)
    return tuple(sorted(sums.items(), key=lambda pair: (isinstance(pair[0], str), pair[0])))


@dataclass(frozen=True)
class LogitBias(Sampler):
    """Add a number to the logits of some tokens.

    Text gives its bias to each distinct token of its encoding, so `"cat"` and `" cat"` are
    different entries. Entries for one token add up. To forbid a token, use `ban`.
    """

    biases: Annotated[
        tuple[tuple[TokenId | Text, Number], ...],
        BeforeValidator(as_pairs),
        AfterValidator(_summed),
        Field(description="{} is off."),
        Allowed("a mapping from token ids or non-empty strings to finite numbers"),
    ]

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        pairs = [(key, bias) for key, bias in self.biases if isinstance(key, int)]
        vocabulary.check("biases", (token for token, _ in pairs))
        texts = self._texts()
        for tokens, bias in zip(vocabulary.encode_within(list(texts)), texts.values(), strict=True):
            pairs += [(token, bias) for token in set(tokens)]
        return [Bias(*zip(*_summed(pairs), strict=True))] if pairs else []

    def _texts(self) -> dict[str, float]:
        return {key: bias for key, bias in self.biases if isinstance(key, str)}

    def spends(self) -> Mapping[limits.Budget, int]:
        return {limits.ENCODINGS: len(self._texts())}

    def __str__(self) -> str:
        return write_call(self.text_name, [dict(self.biases)], {})


@dataclass(frozen=True)
class Ban(Sampler):
    """Forbid phrases, by masking the token that would complete one.

    A string stands for its encoding as written and with a space in front. Other spellings, and
    other ways to split the same text, are not caught. A phrase may start in the prompt. If the bans
    would drop every live token, the step is skipped.
    """

    phrases: Annotated[
        tuple[Text | ShortIds, ...],
        Field(description="[] is off. One token is a list of one id."),
        Allowed("a list of strings or lists of token ids, each 1 to 64 tokens long"),
    ]

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        phrases = encodings_of("phrases", self.phrases, vocabulary)
        return [primitives.Ban(phrases)] if phrases else []

    def spends(self) -> Mapping[limits.Budget, int]:
        return {limits.ENCODINGS: count_texts(self.phrases)}


@dataclass(frozen=True)
class MinLength(Sampler):
    """Mask the end tokens until the output has `n` tokens.

    It is transformers' `min_new_tokens` and vLLM's `min_tokens`: the prompt does not count.
    """

    n: Annotated[Integer, Field(ge=0, description="0 is off.")]

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.n == 0:
            return []
        return [primitives.Ban(end_token_phrases(vocabulary), until=self.n)]
