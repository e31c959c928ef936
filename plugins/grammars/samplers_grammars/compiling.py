"""Compiles a rule for a tokenizer, through bounded caches."""

from __future__ import annotations

from samplers import Vocabulary
from samplers_grammars import engines
from samplers_grammars.engines import Source
from samplers_grammars.follower import CompiledRule
from samplers_grammars.gap import Gap
from samplers_grammars.marker import Marker
from samplers_grammars.tokens import TokenTable, tokens_of


def compile_rule(
    source: Source, engine: str | None, after: str | None, vocabulary: Vocabulary
) -> CompiledRule:
    end_tokens = vocabulary.end_tokens
    tokens = tokens_of(vocabulary.tokenizer, end_tokens[0])
    vocabulary.check("end_tokens", end_tokens)
    marker = None if after is None else _marker(tokens, after)
    if (new_matcher := tokens.recent.get((source, engine))) is None:
        new_matcher, size = engines.find(engine).compile(source, tokens)
        tokens.recent.put((source, engine), new_matcher, size + source.size)
    return CompiledRule(
        new_matcher, tokens, frozenset(end_tokens), tokens.mask_of(end_tokens), marker
    )


def _marker(tokens: TokenTable, text: str) -> Marker:
    if (marker := tokens.recent.get(text)) is None:
        marker = Marker(tokens, text)
        tokens.table(Gap)  # now, so that no step waits for it
        tokens.recent.put(text, marker, marker.size)
    return marker
