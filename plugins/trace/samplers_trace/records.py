"""What the loggers record."""

from dataclasses import dataclass
from typing import NamedTuple


class Candidate(NamedTuple):
    token: int
    text: str
    """A byte that is only part of a character reads `<0xE2>`, and an unknown token `<#17>`."""
    probability: float | None
    """None if the token has been dropped."""


@dataclass(frozen=True, slots=True)
class LogitsRecord:
    """What one `log_logits` saw. *Before* is the one before it, or else the start of the chain."""

    request: str
    position: int
    """The length of the output, to which this step adds a token."""
    point: int
    """Which of the chain's `log_logits` this is, from 0."""
    after: str
    """The samplers that have acted since before."""
    is_final: bool
    """Whether every sampler of the chain has acted."""
    alive: int
    entropy: float
    """In nats."""
    dropped: int
    """How many tokens were alive before, and no longer are."""
    removed: float
    """The probability that those had before."""
    moved: float
    """The probability that has passed from some tokens to others: the total variation distance."""
    top: tuple[Candidate, ...]
    """The leading live tokens, best first. Among equals, the lowest id leads."""
    others: tuple[Candidate, ...]
    """Those that lead at the chain's other `log_logits`, and the one that the seed draws."""


@dataclass(frozen=True, slots=True)
class SequenceRecord:
    """What `log_sequence` saw."""

    request: str
    position: int
    prompt: tuple[int, ...]
    prompt_text: str
    tokens: tuple[int, ...]
    """The output so far."""
    text: str
    pieces: tuple[str, ...]
    """The text of each of `tokens`, as a `Candidate` has it."""
    drafts: int
    """How many of the last `tokens` the engine has only drafted."""
    end_tokens: tuple[int, ...]


Record = LogitsRecord | SequenceRecord
