"""Adapts LM Format Enforcer, whose parsers read one character at a time, in Python."""

from __future__ import annotations

import collections
import functools
import json
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from lmformatenforcer import CharacterLevelParserConfig, JsonSchemaParser, RegexParser
from numpy.typing import NDArray

from samplers_grammars.engines import Engine, Matcher, Source, pattern_cost, patterns
from samplers_grammars.engines.faults import refusing
from samplers_grammars.engines.keywords import Copier, Keywords
from samplers_grammars.engines.lmfe_json import SPACE, StrictJson
from samplers_grammars.engines.lmfe_tokens import OTHER, Reader, State, Trees
from samplers_grammars.tokens import TokenTable

_KEYWORDS = Keywords(
    "lmfe",
    {
        "string": {"minLength", "maxLength", "pattern"},
        "array": {"items", "minItems", "maxItems"},
        "object": {"properties", "required", "additionalProperties"},
    },
    unrolls=False,
    space=SPACE,
)
_MOST_STATES, _MOST_MASKS, _MOST_BACK = 1000, 64, 32
_PARSER_BYTES = 4 * 2**20  # with `_MOST_STATES` states


class _Grammar:
    def __init__(
        self, parser: Any, reader: Reader, spellings: list[bytes], special: frozenset[int]
    ):
        self.start, self.lock = State(parser), threading.Lock()  # the parsers share a scratch pad
        self._reader, self._spellings, self._special = reader, spellings, special
        self._masks: dict[tuple[int, bytes], NDArray[np.int32]] = {}

    def after(self, state: State, token: int) -> State | None:
        if token in self._special or not self._spellings[token]:
            return None
        for byte in self._spellings[token]:
            if not (after := self._reader.after(state, byte)):
                return None
            state = after
        return state

    def mask(self, state: State) -> NDArray[np.int32]:
        key = state.parser.cache_key(), state.begun
        if key[0] is None:
            return self._reader.mask(state)
        if key not in self._masks:
            if len(self._masks) == _MOST_MASKS:
                del self._masks[next(iter(self._masks))]
            self._masks[key] = self._reader.mask(state)
        return self._masks[key]


class _Matcher(Matcher):
    def __init__(self, grammar: _Grammar) -> None:
        self._grammar = grammar
        self._states = collections.deque([grammar.start], maxlen=_MOST_BACK + 1)

    def advance(self, tokens: list[int]) -> int:
        with refusing("lmfe"), self._grammar.lock:
            for count, token in enumerate(tokens):
                if not (state := self._grammar.after(self._states[-1], token)):
                    return count
                self._states.append(state)
        return len(tokens)

    def back(self, count: int) -> bool:
        if count >= len(self._states):
            return False
        for _ in range(count):
            self._states.pop()
        return True

    @classmethod
    def fill(cls, matchers: Mapping[int, Any], masks: NDArray[np.int32]) -> dict[int, Exception]:
        for row, matcher in matchers.items():
            with refusing("lmfe"), matcher._grammar.lock:
                masks[row] = matcher._grammar.mask(matcher._states[-1])
        return {}


def _compile(source: Source, tokens: TokenTable) -> tuple[Callable[[], Matcher], int]:
    with refusing("lmfe"):
        parser, named = (_for_regex if source.kind == "regex" else _for_schema)(source.text)
    reader = Reader(tokens.table(Trees), named)
    grammar = _Grammar(parser, reader, tokens.spellings, tokens.special)
    return functools.partial(_Matcher, grammar), _PARSER_BYTES + _MOST_MASKS * 4 * tokens.words


def _for_regex(text: str) -> tuple[Any, frozenset[str]]:
    pattern = _KEYWORDS.pattern(text)
    (parser,) = _regex_parsers({patterns.spell(pattern): (None, pattern)}).values()
    return parser, _configure([parser], "")[1]


def _for_schema(text: str) -> tuple[Any, frozenset[str]]:
    copy = Copier(_KEYWORDS, text)
    inner = _regex_parsers(copy.patterns)
    config, named = _configure(list(inner.values()), json.dumps(copy.schema, ensure_ascii=False))
    parser = JsonSchemaParser(copy.schema, config)
    # LMFE would keep every pattern for good, in a dictionary of the class.
    parser.context.regex_parser_cache.pop(copy.schema.get("pattern", ""), None)
    parser.context.regex_parser_cache = inner
    return StrictJson(parser), named


def _regex_parsers(found: Mapping[str, tuple[str | None, patterns.Either]]) -> dict[str, Any]:
    room = _MOST_STATES
    for path, pattern in found.values():
        cost = pattern_cost.measure(pattern, room)
        room -= max(cost.states, cost.places) + cost.characters // 100
        if room < 0:
            _KEYWORDS.refuse(f'"pattern" with more than {_MOST_STATES:,} states in all', path)
    return {spelling: RegexParser(spelling) for spelling in found}


def _configure(regex_parsers: list[Any], text: str) -> tuple[Any, frozenset[str]]:
    """Configure the parsers, and return the config and the characters that they tell apart.

    The LMFE_ environment variables have no effect.
    """
    symbols = (symbol for parser in regex_parsers for symbol in parser.context.pattern.alphabet)
    named = frozenset([*map(chr, range(0x80)), *text, *(s for s in symbols if isinstance(s, str))])
    config = CharacterLevelParserConfig(
        alphabet="".join(named) + OTHER,
        max_consecutive_whitespaces=1,
        force_json_field_order=False,
        max_json_array_length=0,
    )
    for parser in regex_parsers:
        parser.config = config
    return config, named


ENGINE = Engine(_KEYWORDS.check, _compile)
