"""Defines the interface of a grammar engine. Each engine's module exports an `ENGINE`."""

from __future__ import annotations

import abc
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplers import SamplerError
from samplers.toolkit import extras

if TYPE_CHECKING:
    from samplers_grammars.tokens import TokenTable

DEFAULT = "llguidance"
LONG_CHOICE = "long_choice"  # which no argument names
_ALLOWED_ON_SERVERS = "SAMPLERS_GRAMMAR_ENGINES"
# By engine: the extra that installs it, and the packages that it imports.
_NEEDS = {
    "llguidance": ("grammars", ["llguidance"]),
    LONG_CHOICE: ("grammars", ["llguidance"]),
    "outlines": ("outlines", ["outlines_core", "llguidance"]),
    "lmfe": ("lmfe", ["lmformatenforcer", "llguidance"]),
}


class Source(NamedTuple):
    kind: Literal["json_schema", "regex", "choice", "lark", "quote", "tags"]
    text: str  # JSON for a schema, a choice or tags
    effort: int | None = None  # scales the bounds on llguidance's work

    @property
    def size(self) -> int:
        """Return the bytes that the source takes in a cache."""
        return sys.getsizeof(self.text)


class Matcher(abc.ABC):
    """An engine's state after some tokens. It is given no end token and no unknown id."""

    @abc.abstractmethod
    def advance(self, tokens: list[int]) -> int:
        """Take the tokens up to the first that is not allowed, and return how many those are."""

    @abc.abstractmethod
    def back(self, count: int) -> bool:
        """Roll back `count` tokens. Return False if the matcher must be replaced instead."""

    @classmethod
    @abc.abstractmethod
    def fill(cls, matchers: Mapping[int, Any], masks: NDArray[np.int32]) -> dict[int, Exception]:
        """Overwrite the mask in each matcher's row, and return the faults by row.

        `TokenTable.end` is allowed exactly when the text is complete. No other special token is.
        If it raises, each row is tried alone.
        """

    def forced(self) -> list[int]:
        return []


class Engine(NamedTuple):
    """A grammar engine's entry points. Both raise `SamplerError` to refuse a source."""

    # It is called with no tokenizer when a rule is built. It returns the seconds that the source
    # takes to compile, if it has measured them, and otherwise 0.
    check: Callable[[Source], float]
    # It returns a maker of new matchers, and a bound on the bytes that the maker will hold.
    compile: Callable[[Source, TokenTable], tuple[Callable[[], Matcher], int]]


def find(name: str | None) -> Engine:
    name = name or DEFAULT
    return extras.load(f"{__name__}.{name}", *_NEEDS[name]).ENGINE


def check_on_server(name: str | None) -> None:
    listed = os.environ.get(_ALLOWED_ON_SERVERS, "").replace(",", " ").split()
    if name not in (None, DEFAULT, *listed):
        raise SamplerError(
            f"the {name} engine can take minutes over a small schema, so a server runs it only if "
            f"its environment variable {_ALLOWED_ON_SERVERS} lists it. Leave out engine=."
        )
