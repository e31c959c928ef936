"""Compiles a rule for a tokenizer, through bounded caches."""

from __future__ import annotations

import functools
from collections.abc import Callable

from samplers import Vocabulary
from samplers_grammars import engines
from samplers_grammars.engines import Source
from samplers_grammars.follower import Course
from samplers_grammars.marker import Marker
from samplers_grammars.tokens import Tokens, tokens_of

MOST_GRAMMARS = 64


def course_of(
    source: Source, engine: str | None, after: str | None, vocabulary: Vocabulary
) -> Course:
    end_tokens = vocabulary.end_tokens
    tokens = tokens_of(vocabulary.tokenizer, end_tokens[0])
    vocabulary.check("end_tokens", end_tokens)
    marker = None if after is None else _marker(after, tokens)
    return Course(_compiled(source, engine, tokens), tokens, frozenset(end_tokens), marker)


@functools.lru_cache(MOST_GRAMMARS)
def _compiled(source: Source, engine: str | None, tokens: Tokens) -> Callable[[], engines.Matcher]:
    return engines.find(engine).compile(source, tokens)


_marker = functools.lru_cache(16)(Marker)
