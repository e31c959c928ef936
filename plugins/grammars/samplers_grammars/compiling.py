"""Compiles a rule for a tokenizer, through bounded caches."""

from __future__ import annotations

from collections.abc import Callable

from samplers import Vocabulary
from samplers_grammars import engines
from samplers_grammars.engines import Source
from samplers_grammars.follower import CompiledRule
from samplers_grammars.marker import Marker
from samplers_grammars.tokens import Tokens, tokens_of

_MOST_GRAMMARS, _MOST_MARKERS = 64, 16  # for each tokenizer


def compile_rule(
    source: Source, engine: str | None, after: str | None, vocabulary: Vocabulary
) -> CompiledRule:
    end_tokens = vocabulary.end_tokens
    tokens = tokens_of(vocabulary.tokenizer, end_tokens[0])
    vocabulary.check("end_tokens", end_tokens)
    marker = None if after is None else tokens.cache(Marker, _MOST_MARKERS)(after)
    new_matcher = tokens.cache(_compile, _MOST_GRAMMARS)(source, engine)
    return CompiledRule(new_matcher, tokens, frozenset(end_tokens), marker)


def _compile(tokens: Tokens, source: Source, engine: str | None) -> Callable[[], engines.Matcher]:
    return engines.find(engine).compile(source, tokens)
