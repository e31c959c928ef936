"""Adapts llguidance, whose matchers never raise: one that has failed only looks finished."""

from __future__ import annotations

import functools
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import llguidance
import llguidance.numpy
import numpy as np
from llguidance import LLMatcher, StructTag
from numpy.typing import NDArray

from samplers import SamplerError
from samplers.toolkit import PassingError
from samplers_grammars import forced_runs, lark_text
from samplers_grammars.engines import Engine, Matcher, Source, llguidance_trial
from samplers_grammars.schema_keywords import CONSTRAINTS
from samplers_grammars.schema_pruning import pruned
from samplers_grammars.schema_walk import Keys, places, refusal
from samplers_grammars.tokens import TokenTable

# No other bound on whitespace holds in every release.
_SPACING: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NO_FORCING = '%llguidance {"no_forcing": true}\n'
# A schema of at most this many characters, with none of these keywords, may need no trial.
_SMALL = 4000
_COSTLY = {"pattern", "patternProperties", "allOf", "oneOf", "multipleOf"}
# An ambiguous grammar's rows grow with its output, and a step's cost with their square.
_LARK_ROW = 500
# What one step may spend, for each unit of effort. These are counts, so all ranks stop alike.
_ITEMS, _LEXER_FUEL, _LEXER_STATES = 10_000, 1_000_000, 250_000
_AMBIGUOUS_ITEMS = 4000  # each takes longer, since it is found many times
_FULL_EFFORT = 16
# Releases before 1.9 write out every repeat.
_COUNTS, _FEW = ("minItems", "maxItems", "minProperties", "maxProperties"), 100
_BOUNDS = "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"
# It stands in for the ends of the 64-bit ranges, at which llguidance's integers overflow.
_WIDEST = 2**63 - 1024
_THINKING = "<think>", "</think>"


class _Matcher(Matcher):
    def __init__(self, tokenizer: Any, grammar: str, limits: Any) -> None:
        # It is compiled anew, since a copy would share the lexer, with its memory and its failure.
        self._state = LLMatcher(tokenizer, grammar, log_level=0, limits=limits)
        if self._state.is_error():
            raise _refusal(self._state.get_error())

    def advance(self, tokens: list[int]) -> int:
        state = self._state
        # In 0.7, offering a token to a matcher whose text is complete breaks it.
        count = 0 if state.is_stopped() else state.validate_tokens(tokens)
        is_sound = state.consume_tokens(tokens[:count]) if count else not state.is_error()
        if not is_sound:
            raise _refusal(state.get_error())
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
    """Return the thread pool of this process. A forked child cannot use its parent's."""
    return llguidance.LLExecutor()


@functools.cache
def _options() -> dict[str, Any]:
    """Return llguidance's JSON options, without numeric escapes if the release allows it.

    With such an escape, an undeclared key could spell a declared one.
    """
    options = {**_SPACING, "json_allowed_escapes": 'nrbtf"\\'}
    trial = json.dumps({"grammars": [{"json_schema": {"x-guidance": options}}]})
    return dict(_SPACING if LLMatcher.validate_grammar(trial) else options)


def _with_options(schema_text: str) -> dict[str, Any]:
    schema = pruned(schema_text)
    for _, inner in _objects(schema):
        for word in inner.keys() & _BOUNDS:
            if 2**63 - 1 <= abs(inner[word]) <= 2**64 and (inner[word] > 0) == (
                word in _BOUNDS[2:]
            ):
                inner[word] = _WIDEST if inner[word] > 0 else -_WIDEST
    # A control character in the schema can be written in no other way than by its number.
    options = _SPACING if "\\u00" in json.dumps(schema, ensure_ascii=False) else _options()
    return {**(schema if isinstance(schema, dict) else {}), "x-guidance": options}


def _grammar(source: Source) -> str:
    if source.kind == "json_schema":
        return json.dumps({"grammars": [{"json_schema": _with_options(source.text)}]})
    if source.kind == "regex":
        return LLMatcher.grammar_from_regex(source.text)
    if source.kind == "choice":
        options = json.loads(source.text)
        lark = "start: " + " | ".join(json.dumps(text) for text in options)
    elif source.kind == "quote":
        lark = f"start: %regex {json.dumps({'substring_words': source.text})}"
    elif source.kind == "tags":
        tags = [
            StructTag(grammar=_with_options(tag.pop("schema")), **tag)
            for tag in json.loads(source.text)
        ]
        lark = StructTag.to_grammar(tags, assume_special=False)
    else:
        lark = lark_text.replace_schemas(source.text, lambda text: json.dumps(_with_options(text)))
    # Bare text that starts with a brace would be read as a list of grammars, unchecked.
    return json.dumps({"grammars": [{"lark_grammar": lark}]})


def _without_forcing(source: Source) -> str:
    """Return the grammar that allows the same texts, each in every split into tokens."""
    if source.kind == "json_schema":
        lark = f"start: %json {json.dumps(_with_options(source.text))}"
    else:
        lark = json.loads(_grammar(source))["grammars"][0]["lark_grammar"]
    return json.dumps({"grammars": [{"lark_grammar": _NO_FORCING + lark}]})


def _check(source: Source) -> float:
    if source.kind == "lark":
        for text in lark_text.schemas(source.text):
            _check_enforced(pruned(text))
    if source.kind == "tags":
        for tag in json.loads(source.text):
            _check_enforced(pruned(tag["schema"]))
    schema = pruned(source.text) if source.kind == "json_schema" else None
    _check_enforced(schema)
    is_quick = source.kind == "json_schema" and len(source.text) <= _SMALL and _is_plain(schema)
    keyword_paths = [(*keys, word) for keys, inner in _objects(schema) for word in inner]
    trial = llguidance_trial.compile_here if is_quick else llguidance_trial.compile_in_child
    try:
        error, keyword_path, seconds = trial(_grammar(source), keyword_paths)
    except OSError as fault:
        raise PassingError(f"no process could try the grammar ({fault}). Try again.") from None
    # Its advice to approximate is for an option that no schema may set here.
    error = re.sub(
        r"Enable 'coerce_one_of'.*", "Use anyOf, or branches that cannot overlap.", error
    )
    if error and keyword_path:
        raise refusal(
            tuple(keyword_path[:-1]), keyword_path[-1], f"is refused by {_refusal(error)}"
        )
    if error:
        raise _refusal(error)
    return seconds


def _objects(schema: Any) -> list[tuple[Keys, dict[str, Any]]]:
    return [(keys, inner) for keys, inner in places(schema) if isinstance(inner, dict)]


def _is_plain(schema: Any) -> bool:
    """Return whether the schema has no pattern or intersection, so its size bounds its cost."""
    for _, inner in _objects(schema):
        words = inner.keys() & CONSTRAINTS
        if words & _COSTLY or (words & {"$ref", "anyOf", "format"} and len(words - {"type"}) > 1):
            return False
        if "type" in words and words & {"$ref", "anyOf"}:
            return False
        if any(inner.get(word, 0) > _FEW for word in _COUNTS):
            return False
    return True


def _check_enforced(schema: Any) -> None:
    """Refuse what llguidance compiles, and then lets an invalid document through."""
    for keys, inner in _objects(schema):
        is_closed = inner.get("additionalProperties") is False and "patternProperties" not in inner
        if inner.get("minProperties", 0) > len(inner.get("required", ())) + 1 and not is_closed:
            reason = "could be met by repeating one key. List the keys under 'required'."
            raise refusal(keys, "minProperties", reason)
        for word in ("const", "enum"):
            if _has_long_integer(inner.get(word)):
                raise refusal(keys, word, "has an integer beyond 2**53, which llguidance rounds.")
        for word in _BOUNDS:
            bound = inner.get(word, 0)  # the ends of the 64-bit range are common, and do hold
            if 2**53 < abs(bound) < 2**63 - 1 and float(bound) != bound:
                raise refusal(keys, word, "is an integer beyond 2**53, which llguidance rounds.")


def _has_long_integer(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_long_integer, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > 2**53


def _shown_as_text(source: Source, tokens: TokenTable) -> frozenset[int]:
    """Return the added tokens that may stand for their names in this source.

    There are only three answers for a tokenizer, since each takes a table of the vocabulary.
    """
    if source.kind == "tags":
        tags = json.loads(source.text)
        fixed = "\n".join([*_THINKING, *(tag[key] for tag in tags for key in ("begin", "end"))])
        named = {token for name, token in tokens.ids_by_name.items() if name in fixed}
        if named - tokens.markers - {tokens.end}:
            return frozenset(tokens.ids_by_name.values()) - {tokens.end}
        return tokens.markers
    if source.kind == "lark" and lark_text.names_tokens(source.text):
        return frozenset()  # it tells tokens from text by itself
    text = source.text.replace("\\", "").encode()
    is_named = any(tokens.spellings[token] in text for token in tokens.markers)
    return tokens.markers if is_named else frozenset()


def _compile(source: Source, tokens: TokenTable) -> tuple[Callable[[], Matcher], int]:
    shown, effort = _shown_as_text(source, tokens), source.effort or _FULL_EFFORT
    if source.kind == "lark":
        source = source._replace(text=lark_text.with_token_ids(source.text, tokens.ids_by_name))
    can_force = tokens.can_encode_all and not shown and source.kind != "tags"
    is_forcing = can_force and not forced_runs.may_be_vast(source)
    grammar = _grammar(source) if is_forcing else _without_forcing(source)
    is_ambiguous = source.kind == "lark" and lark_text.is_plainly_ambiguous(source.text)
    limits = llguidance.LLParserLimits(
        max_items_in_row=_LARK_ROW if source.kind == "lark" else None,
        step_max_items=(_AMBIGUOUS_ITEMS if is_ambiguous else _ITEMS) * effort,
        step_lexer_fuel=_LEXER_FUEL * effort,
        max_lexer_states=_LEXER_STATES * math.ceil(effort / 4),
        precompute_large_lexemes=False,  # no count bounds that
    )
    return functools.partial(_Matcher, tokens.reading_as_text(shown), grammar, limits), len(grammar)


def _refusal(error: str) -> SamplerError:
    if "NoExtensionBias" in error:
        return SamplerError(
            "llguidance: no token can come next. The grammar has a dead end, or needs text that "
            "the tokenizer cannot spell."
        )
    return SamplerError(f"llguidance: {' '.join(error.partition('<state>')[0].split()):.300}")


ENGINE = Engine(_check, _compile)
