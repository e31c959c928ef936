"""Rules that choose a branch or force a text, and those that are composed of them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from pydantic import Field
from pydantic.dataclasses import dataclass

from samplers import limits, primitives
from samplers.chain import Chain, Condition, Sampler
from samplers.chain.arguments import Allowed
from samplers.chain.lowering import lower, lower_conditions
from samplers.chain.parser import parse_text
from samplers.errors import SamplerError, quote
from samplers.primitives import Age, Ban, Draw, Gate, Mask, Observe, Primitive, Ramp
from samplers.rules import conditions
from samplers.rules.conditions import CLOSE, OPEN, Inside, Looping, Markers
from samplers.rules.fields import AnyText, Integer, Number, Text, TokenId
from samplers.rules.phrases import encodings_of
from samplers.vocabulary import StandInVocabulary, Vocabulary, split_characters

_NOT_IN_A_BRANCH = {
    Mask: "is a grammar",
    Draw: "has memory",
    primitives.Keyed: "ends a chain",
    Observe: "is a logger",
}


@dataclass(frozen=True)
class When(Sampler):
    """Run one chain at the steps where a condition holds, and another at the rest.

    A list of conditions means all of them. History rules in a branch still read the whole history.
    A branch holds no grammar, logger, rule with memory or further `when`.
    """

    condition: Annotated[Any, Allowed("a condition, such as thinking(), or a list of them")]
    then: Annotated[Any, Allowed("a sampler, a chain, or None")]
    otherwise: Annotated[Any, Allowed("a sampler, a chain, or None")] = None

    is_conditional = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "condition", _as_conditions(self.condition))
        object.__setattr__(self, "then", _as_branch("then", self.then))
        object.__setattr__(self, "otherwise", _as_branch("otherwise", self.otherwise))

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """Return all the conditions that must hold."""
        return self.condition if isinstance(self.condition, tuple) else (self.condition,)

    @property
    def parts(self) -> tuple[Sampler, ...]:
        return (*self.conditions, *(self.then or ()), *(self.otherwise or ()))

    @property
    def greedy(self) -> bool:
        return all(branch and branch.greedy for branch in (self.then, self.otherwise))

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        tests = lower_conditions(self.conditions, vocabulary)
        then, otherwise = (lower(one or (), vocabulary) for one in (self.then, self.otherwise))
        return [Gate(tests, then, otherwise)] if then or otherwise else []

    def with_markers(self, open: str, close: str) -> Sampler:
        marked = [condition.with_markers(open, close) for condition in self.conditions]
        return When(marked, self.then, self.otherwise)

    def keeping(self, is_kept: Callable[[Sampler], bool]) -> "When":
        """Return the rule with only some of the samplers in its branches."""
        branches = (Chain(*filter(is_kept, one or ())) for one in (self.then, self.otherwise))
        return When(self.condition, *branches)


def _as_conditions(given: Any) -> Condition | tuple[Condition, ...]:
    found: Any = tuple(given) if isinstance(given, list | tuple | Chain) else (given,)
    for one in found or [given]:
        if not isinstance(one, Condition):
            what = f"the sampler {one.text_name}" if isinstance(one, Sampler) else quote(one)
            raise SamplerError(
                f"condition must be a condition, such as thinking(), or a list of them; got {what}."
            )
    return found[0] if len(found) == 1 else found


def _as_branch(argument: str, given: Any) -> Chain | None:
    if not isinstance(given, Sampler | Chain | str | None):
        raise SamplerError(f"{argument} must be a sampler, a chain, or None; got {quote(given)}.")
    branch = parse_text(given) if isinstance(given, str) else Chain(given or Chain())
    for sampler in branch:
        kinds = tuple(map(type, sampler.lower(StandInVocabulary())))
        faults = [
            why for kind, why in _NOT_IN_A_BRANCH.items() if any(issubclass(k, kind) for k in kinds)
        ]
        if why := "is conditional itself" if sampler.is_conditional else next(iter(faults), None):
            raise SamplerError(
                f"a branch cannot hold {sampler.text_name}, which {why}. Put it beside the when."
            )
    return branch or None


@dataclass(frozen=True)
class Force(Sampler):
    """Write a text, one token at each step, whatever the model would choose.

    Use it in a `when`: a text that has started is finished even if the condition lapses. It acts
    right after the grammar, wherever it stands, and the rest of the chain is skipped for that step.
    If its token is not live, nothing is forced. Of two, the leftmost wins. It waits up to three
    tokens for a character that is split over several.
    """

    text: Annotated[
        Text | Annotated[tuple[TokenId, ...], Field(min_length=1, max_length=limits.FORCED)],
        Allowed(f"a string or a list of token ids, 1 to {limits.FORCED} tokens long"),
    ]

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [_forcing([self.text], vocabulary)]


@dataclass(frozen=True)
class ForceEnd(Sampler):
    """End the output, by leaving only the end tokens. In all else it is like `force`."""

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        ends = vocabulary.end_tokens[: limits.FORCED]
        return [primitives.Force(ends, is_choice=True, splits=split_characters(vocabulary))]


def _forcing(pieces: Sequence[str | Sequence[int]], vocabulary: Vocabulary) -> Primitive:
    tokens: list[int] = []
    for piece in filter(None, pieces):
        tokens += vocabulary.encode_within([piece])[0] if isinstance(piece, str) else piece
        if not isinstance(piece, str):
            vocabulary.check("the text", piece)
    if not 0 < len(tokens) <= limits.FORCED:
        raise SamplerError(f"it can force 1 to {limits.FORCED} tokens; the text has {len(tokens)}.")
    return primitives.Force(tokens, splits=split_characters(vocabulary))


_Age = Annotated[Integer, Field(ge=0)]


@dataclass(frozen=True)
class ThinkingBudget(Sampler):
    """Close the model's thinking after `n` tokens, so that it answers.

    It forces `message` and then the first of `close`, as `force` does. Each block has a fresh
    budget, and the prompt may open one. If a model calls tools without closing its block, add
    `"<tool_call>"` to `close`. A server with a reasoning parser uses that parser's markers in place
    of the defaults. Markers are found as `thinking` finds them.
    """

    n: Annotated[_Age | None, Field(description="0 closes at once, and None sets no cap.")]
    message: Annotated[AnyText, Field(description="It is written before the closing marker.")] = ""
    minimum: Annotated[
        _Age,
        Field(description="Neither the thinking nor the output may end before this many tokens."),
    ] = 0
    soft: Annotated[_Age, Field(description="`slope` acts after this many tokens.")] = 0
    slope: Annotated[
        Number,
        Field(ge=0, description="The closing marker's first token gains this much more each step."),
    ] = 0
    open: Markers = OPEN
    close: Markers = CLOSE

    is_conditional = True

    def __post_init__(self) -> None:
        for name in "minimum", "soft":
            if self.n is not None and (value := getattr(self, name)) > self.n:
                raise SamplerError(f"{name} must be at most n, which is {self.n}; got {value}.")

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        inside: Any = Inside(self.open, self.close).lower(vocabulary)[0]
        closers = encodings_of("close", self.close[:1], vocabulary)
        if not closers:
            raise SamplerError("the tokenizer gives no tokens for the closer. Give token ids.")
        steps: list[Primitive] = []
        if self.n is not None:
            closing = _forcing([self.message, self.close[0]], vocabulary)
            steps.append(Gate([dataclasses.replace(inside, least=self.n)], [closing]))
        if self.minimum:
            ban = Ban([*closers, *((token,) for token in vocabulary.end_tokens)])
            steps.append(Gate([dataclasses.replace(inside, below=self.minimum)], [ban]))
        if self.slope:
            closer = closers[0]
            ramp = Ramp(closer[:1], amount=self.slope, origin=self.soft - 1, since=inside)
            # Once a closer of several tokens has begun, the gain would only begin it again.
            begun = [closer[:length] for length in range(1, len(closer))]
            steps.append(Gate([Age(opens=begun, below=1)], [], [ramp]) if begun else ramp)
        return steps

    def with_markers(self, open: str, close: str) -> Sampler:
        opens = (open,) if self.open == OPEN else self.open
        return dataclasses.replace(
            self, open=opens, close=(close,) if self.close == CLOSE else self.close
        )


@dataclass(frozen=True)
class StopLoops(Sampler):
    """End the output once it loops. The engine reports an ordinary stop.

    It is `when(looping(...), force_end())`. To end only a thought, and keep the answer, write
    `when([thinking(), looping()], force("\\n</think>"))`.
    """

    max_period: conditions.MaxPeriod = 128
    repeats: conditions.Repeats = 4
    min_period: conditions.MinPeriod = 1
    min_span: conditions.MinSpan = 256

    is_conditional = True
    warm_up_text = "stop_loops()"  # it reads which tokens split a character

    def __post_init__(self) -> None:
        self._looping()

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [Gate(self._looping().lower(vocabulary), ForceEnd().lower(vocabulary))]

    def _looping(self) -> Looping:
        return Looping(self.max_period, self.repeats, self.min_period, self.min_span)
