"""Defines the records that the loggers write."""

from dataclasses import dataclass, field
from typing import NamedTuple

from samplers_trace import spelling


class Candidate(NamedTuple):
    token: int
    text: str
    """A byte that is only part of a character reads `<0xE2>`, and an unknown token `<#17>`."""
    probability: float | None
    """None if the token has been dropped."""


class Rule(NamedTuple):
    sampler: str
    summary: str
    """The first line of its docstring, with the values of the numbers that it names."""
    draws: bool = False
    """Whether it draws a token and drops the rest, as a watermark does."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    request: str
    position: int
    """The length of the output, to which this step adds a token."""
    time: float = field(default=0.0, compare=False)
    """Seconds since the epoch."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LogitsRecord(Record):
    """What one `log_logits` saw. *Before* is the one before it, or else the start of the chain."""

    point: int
    """Which of the chain's `log_logits` this is, from 0."""
    after: str
    """The samplers that have acted since before, each cut to 80 characters."""
    ends_chain: bool
    """Whether every sampler of the chain has acted."""
    alive: int
    entropy: float
    """In nats."""
    dropped: int
    """How many tokens were alive before, and no longer are."""
    removed_mass: float
    """The probability that those had before."""
    moved_mass: float
    """The probability that has passed from some tokens to others: the total variation distance."""
    top: tuple[Candidate, ...]
    """The leading live tokens, best first. Among equals, the lowest id leads."""
    others: tuple[Candidate, ...]
    """Those that lead at the chain's other `log_logits`, and the one that the seed draws."""
    branches: tuple[str, ...] = ()
    """For each `when` among those samplers, the branch that ran: "then" or "otherwise"."""
    forced: bool = False
    """Whether one of those samplers has forced the token."""
    rules: tuple[Rule, ...] = field(default=(), compare=False)
    """What those samplers do. A `when` stands for those of the branch that ran, if any."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SequenceRecord(Record):
    """What `log_sequence` saw."""

    tokens: tuple[int, ...]
    """The output so far. A token whose line of a file was lost is -1."""
    pieces: tuple[str, ...]
    """The text of each of `tokens`, as a `Candidate` has it."""
    drafts: int = 0
    """How many of the last `tokens` the engine has only drafted."""
    chain: str = ""
    prompt: tuple[int, ...] = ()
    prompt_text: str = ""
    end_tokens: tuple[int, ...] = ()
    model: str = ""
    """Only `samplers explain` records the model and the seed."""
    seed: int | None = None

    @property
    def text(self) -> str:
        """Return the output so far."""
        return spelling.join(self.pieces)


def shared_length(one: SequenceRecord, other: SequenceRecord) -> int:
    """Return the length of the two sequences' common prefix."""
    most = min(len(one.tokens), len(other.tokens))
    if one.tokens[:most] == other.tokens[:most]:
        return most
    return next(n for n in range(most) if one.tokens[n] != other.tokens[n])
