"""`Chain`: several samplers in order."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from samplers import limits
from samplers.chain.lowering import lower
from samplers.chain.sampler import Condition, Sampler, with_parts
from samplers.chain.syntax import Spelled
from samplers.errors import SamplerError, quote
from samplers.primitives import Draw, Keyed, Mask
from samplers.vocabulary import StandInVocabulary
from samplers.walking import stages


class Chain(Spelled):
    """Samplers that run left to right. Immutable, hashable and picklable; `str` gives its text."""

    __slots__ = ("_has_grammar", "_has_memory", "_has_watermark", "_samplers", "_text")

    def __init__(self, *samplers: Sampler | Chain) -> None:
        for part in samplers:
            if not isinstance(part, Sampler | Chain):
                raise SamplerError(
                    f"A chain is made of samplers, such as MinP(0.05); got {quote(part)}. "
                    "Use samplers.parse for text and settings."
                )
            if isinstance(part, Condition):
                raise SamplerError(
                    f"{part.text_name} is a condition, and a sampler belongs here. Use it as the "
                    f"first argument of when, as in when({part!s:.60}, temperature(1))."
                )
        self._samplers: tuple[Sampler, ...] = tuple(
            sampler
            for part in samplers
            for sampler in (part if isinstance(part, Chain) else [part])
        )
        _check_limit("samplers", sum(1 for _ in with_parts(self)), limits.SAMPLERS)
        spent: collections.Counter[limits.Budget] = collections.Counter()
        for sampler in with_parts(self):
            spent.update(sampler.spends())
        for budget, count in spent.items():
            _check_limit(budget.counts, count, budget.most)
        self._text = " | ".join(map(str, self))
        # A sampler that every server refuses, such as a long choice, has limits of its own.
        bounded = [sampler for sampler in self if not getattr(sampler, "is_local_only", False)]
        text = self._text if len(bounded) == len(self) else " | ".join(map(str, bounded))
        _check_limit("bytes of text", len(text.encode()), limits.TEXT_BYTES)
        outline = lower(self, StandInVocabulary())
        _check_limit(_STAGES, len(stages(outline)), limits.STAGES)
        self._has_memory = any(isinstance(step, Draw) for step in outline)
        self._has_watermark = any(isinstance(step, Keyed) for step in outline)
        self._has_grammar = any(isinstance(step, Mask) for step in outline)

    @property
    def greedy(self) -> bool:
        """Return whether the chain picks by argmax, taking the lowest id among ties."""
        return any(sampler.greedy for sampler in self)

    @property
    def has_memory(self) -> bool:
        """Return whether a step depends on earlier ones, which rules out beams and drafts."""
        return self._has_memory

    @property
    def has_grammar(self) -> bool:
        """Return whether it has a grammar, for which the host must have the newest token."""
        return self._has_grammar

    @property
    def has_watermark(self) -> bool:
        """Return whether it ends in a watermark, which picks the token unless it is greedy."""
        return self._has_watermark

    def __or__(self, other: Sampler | Chain) -> Chain:
        return Chain(self, other)

    def __iter__(self) -> Iterator[Sampler]:
        return iter(self._samplers)

    def __len__(self) -> int:
        return len(self._samplers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Chain) and self._samplers == other._samplers

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[type[Chain], tuple[Sampler, ...]]:
        return Chain, self._samplers

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<Chain {self._text or '(empty)'}>"


_STAGES = (
    "stages (each penalty or ban after a truncation starts one, as does a step after smoothing)"
)


def _check_limit(what: str, count: int, most: int) -> None:
    if count > most:
        raise SamplerError(f"A chain may have at most {most} {what}; this one has {count}.")
