"""What passes between the suite and an engine."""

import dataclasses
from typing import NamedTuple

import numpy as np

from . import tokens


@dataclasses.dataclass(frozen=True)
class Request:
    chain: str
    text: str = "Once upon a time"
    max_tokens: int = 4
    seed: int | None = None

    @property
    def prompt(self):
        """The ids to send, with nothing added."""
        return tokens.encode(self.text)


class Reply(NamedTuple):
    tokens: list[int]  # with the end token, if that is what stopped it
    # [step, token id]: what the engine drew from, with dropped tokens at -inf. It is not read for
    # a seeded or greedy request, where an adapter may leave only the winner.
    logprobs: np.ndarray | None = None
