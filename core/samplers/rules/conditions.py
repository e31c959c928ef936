"""Conditions on a request's tokens, by which `when` chooses a branch."""

from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from samplers import limits
from samplers.chain import Condition, Sampler
from samplers.chain.arguments import Allowed
from samplers.errors import SamplerError
from samplers.primitives import Age, Loop, Primitive
from samplers.rules.fields import Integer, Phrase
from samplers.rules.phrases import encodings_of
from samplers.vocabulary import Vocabulary

OPEN, CLOSE = ("<think>",), ("</think>",)

_LISTS = "strings or lists of token ids, each 1 to 64 tokens long"
Markers = Annotated[
    tuple[Phrase, ...],
    Field(min_length=1, max_length=limits.MARKERS),
    Allowed(f"a list of 1 to {limits.MARKERS} {_LISTS}"),
]
_Start = Annotated[Integer, Field(ge=0, description="The lowest count at which it holds.")]
_Stop = Annotated[
    Annotated[Integer, Field(ge=0)] | None,
    Field(description="It matches only below this count. None is no bound."),
]


def _check_range(start: int, stop: int | None) -> None:
    if stop is not None and stop < start:
        raise SamplerError(f"stop must be at least start, which is {start}; got {stop}.")


@dataclass(frozen=True)
class Inside(Condition):
    """Match while the last marker in the prompt and output is one of `open`.

    The count of tokens after that marker must lie from `start` up to `stop`.
    Each `open` restarts it. Markers are found as `ban` finds its phrases. Of two that end at the
    same token the longer counts.
    """

    open: Markers
    close: Annotated[
        tuple[Phrase, ...],
        Field(max_length=limits.MARKERS),
        Allowed(f"a list of up to {limits.MARKERS} {_LISTS}"),
    ] = ()
    start: _Start = 0
    stop: _Stop = None

    def __post_init__(self) -> None:
        _check_range(self.start, self.stop)

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        opens = encodings_of("open", self.open, vocabulary)
        closes = encodings_of("close", self.close, vocabulary)
        if not opens:
            raise SamplerError("the tokenizer gives no tokens for the markers. Give token ids.")
        return [Age(opens=opens, closes=closes, least=self.start, below=self.stop)]


@dataclass(frozen=True)
class Thinking(Condition):
    """Match while the model thinks: after `<think>`, in the prompt too, and before `</think>`.

    It is `inside` with those markers. A server with a reasoning parser uses that parser's.
    Markers are found as tokens, not as text. So one that is no token of its own is missed where it
    merges with its neighbours, and one that a user only mentions in the prompt counts.
    """

    start: _Start = 0
    stop: _Stop = None

    def __post_init__(self) -> None:
        _check_range(self.start, self.stop)

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return Inside(OPEN, CLOSE, self.start, self.stop).lower(vocabulary)

    def with_markers(self, open: str, close: str) -> Sampler:
        return Inside((open,), (close,), self.start, self.stop)


@dataclass(frozen=True)
class Position(Condition):
    """Match while the length of the output lies from `start` up to `stop`."""

    start: _Start = 0
    stop: _Stop = None

    def __post_init__(self) -> None:
        _check_range(self.start, self.stop)

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [Age(least=self.start, below=self.stop)]


@dataclass(frozen=True)
class EndsWith(Condition):
    """Match when the prompt and output end with one of some phrases, as `ban` finds them."""

    phrases: Markers

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return Inside(self.phrases, stop=1).lower(vocabulary)


_Period = Annotated[Integer, Field(ge=1, le=limits.PERIOD)]
MaxPeriod = Annotated[_Period, Field(description="The most tokens in a run that repeats.")]
Repeats = Annotated[Integer, Field(ge=2, description="How often the run must stand in a row.")]
MinPeriod = Annotated[_Period, Field(description="The fewest tokens in a run that repeats.")]
MinSpan = Annotated[Integer, Field(ge=0, description="The fewest tokens in all the repeats.")]


@dataclass(frozen=True)
class Looping(Condition):
    """Match when the output ends in a loop: one run of tokens, over and over.

    For some period `p`, each of the last `max(p * repeats, min_span)` tokens of the output must
    equal the one `p` places before it in that span. Nobody has tuned the defaults.
    """

    max_period: MaxPeriod = 128
    repeats: Repeats = 4
    min_period: MinPeriod = 1
    min_span: MinSpan = 256

    def __post_init__(self) -> None:
        if self.min_period > self.max_period:
            raise SamplerError(
                f"min_period must be at most max_period, which is {self.max_period}; "
                f"got {self.min_period}."
            )

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [Loop(self.min_period, self.max_period, self.repeats, self.min_span)]
