"""Adapts outlines-core, which turns a schema into a regex and lists each state's tokens."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from outlines_core import Guide, Index, Vocabulary
from outlines_core.json_schema import build_regex_from_schema

from samplers_grammars.engines import Engine, Matcher, Source, pattern_cost, patterns
from samplers_grammars.engines.faults import refusing
from samplers_grammars.engines.keywords import Copier, Keywords
from samplers_grammars.schema_walk import subschemas
from samplers_grammars.tokens import TokenTable

_KEYWORDS = Keywords(
    "outlines",
    {
        "string": {"minLength", "maxLength", "pattern", "format"},
        "array": {"items", "prefixItems", "minItems", "maxItems"},
        "object": {"properties", "required", "additionalProperties"},
    },
    unrolls=True,
)
# Each state costs a pass over the vocabulary, and UTF-8 makes nine of one that reads any character.
_MOST_STATES, _WIDE_STATE = 2500, 9
_BYTES_PER_TRANSITION = 6  # twice that, for the half of the tokens that a narrow state may allow


class _Matcher(Matcher):
    def __init__(self, index: Index, lead: int) -> None:
        self._guide = Guide(index)
        self._guide.advance(lead, return_tokens=False)

    def advance(self, tokens: list[int]) -> int:
        with refusing("outlines"):
            for count, token in enumerate(tokens):
                if not self._guide.accepts_tokens([token]):
                    return count
                self._guide.advance(token, return_tokens=False)
        return len(tokens)

    def back(self, count: int) -> bool:
        if count > self._guide.get_allowed_rollback():
            return False
        self._guide.rollback_state(count)
        return True

    @classmethod
    def fill(cls, matchers: Mapping[int, Any], masks: NDArray[np.int32]) -> dict[int, Exception]:
        with refusing("outlines"):
            for row, matcher in matchers.items():
                matcher._guide.write_mask_into(masks[row].ctypes.data, masks.shape[1], 4)
        return {}


def _compile(source: Source, tokens: TokenTable) -> tuple[Callable[[], Matcher], int]:
    with refusing("outlines"):
        if source.kind == "regex":
            pattern = _KEYWORDS.pattern(source.text)
        else:
            schema = json.dumps(Copier(_KEYWORDS, source.text).schema)
            pattern = patterns.read(build_regex_from_schema(schema, "[ ]?"))
        states = pattern_cost.measure(pattern, _MOST_STATES, _WIDE_STATE).states
        if states > _MOST_STATES:
            keyword, path = _costliest(source)
            _KEYWORDS.refuse(f'more than {_MOST_STATES:,} states, as with "{keyword}"', path)
        # Without the $, it stops at the first match: "yes|yes sir" never gives the second.
        # With it, it cannot match empty text, so a letter leads, which each matcher starts after.
        vocabulary = tokens.table(_vocabulary)
        index = Index(f"a{patterns.spell(pattern)}$", vocabulary)
        size = _BYTES_PER_TRANSITION * states * tokens.size
        return functools.partial(_Matcher, index, vocabulary.get("a")[0]), size


def _costliest(source: Source) -> tuple[str, str | None]:
    """Return the keyword that probably costs the most, and its path.

    That is the largest count, or else the longest list or pattern.
    """
    if source.kind == "regex":
        return "pattern", None
    sizes = [
        (value if isinstance(value, int | float) else len(value), keyword, path)
        for path, schema in subschemas(json.loads(source.text))
        for keyword, value in schema.items()
        if keyword in ("minLength", "maxLength", "minItems", "maxItems")
        or keyword in ("pattern", "enum", "properties", "anyOf")
    ]
    return max(sizes, default=(0, "type", "$"))[1:]


def _vocabulary(tokens: TokenTable) -> Vocabulary:
    return Vocabulary(tokens.end, tokens.by_spelling())


ENGINE = Engine(_KEYWORDS.check, _compile)
