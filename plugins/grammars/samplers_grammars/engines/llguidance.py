"""llguidance. It raises nothing: a matcher that has failed only looks finished."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import llguidance
import llguidance.numpy
import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from samplers import SamplerError
from samplers_grammars.engines import Engine, Matcher, Source
from samplers_grammars.tokens import Tokens

# No other bound on whitespace holds in every release.
_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class _Matcher(Matcher):
    def __init__(self, untouched: LLMatcher) -> None:
        self._state = untouched.deep_copy()

    def advance(self, tokens: list[int]) -> int:
        count = self._state.try_consume_tokens(tokens)
        if self._state.is_error():
            raise _refusal(self._state.get_error())
        return count

    def back(self, count: int) -> bool:
        return self._state.rollback(count) is not False and not self._state.is_error()

    @classmethod
    def fill(cls, matchers: Mapping[int, Any], masks: NDArray[np.int32]) -> dict[int, Exception]:
        jobs = [(matcher._state, row) for row, matcher in matchers.items()]
        llguidance.numpy.fill_next_token_bitmask_par(_threads(os.getpid()), jobs, masks)
        return {row: _refusal(state.get_error()) for state, row in jobs if state.is_error()}

    def forced(self) -> list[int]:
        return self._state.compute_ff_tokens()


@functools.cache
def _threads(process: int) -> llguidance.LLExecutor:
    """By process, since a child has none of its parent's."""
    return llguidance.LLExecutor()


def _grammar(source: Source) -> str:
    if source.kind == "json_schema":
        return LLMatcher.grammar_from_json_schema(source.text, overrides=_SPACING)
    if source.kind == "regex":
        return LLMatcher.grammar_from_regex(source.text)
    return llguidance.grammar_from(source.kind, source.text)


def _check(source: Source) -> None:
    try:
        error = LLMatcher.validate_grammar(_grammar(source))
    except ValueError as fault:
        error = str(fault)
    if error:
        raise _refusal(error)


def _compile(source: Source, tokens: Tokens) -> Callable[[], Matcher]:
    untouched = LLMatcher(tokens.llguidance, _grammar(source), log_level=0)
    if untouched.is_error():
        raise _refusal(untouched.get_error())
    return functools.partial(_Matcher, untouched)


def _refusal(error: str) -> SamplerError:
    return SamplerError(f"llguidance: {' '.join(error.partition('<state>')[0].split()):.300}")


ENGINE = Engine(_check, _compile)
