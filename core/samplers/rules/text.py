"""Rules that keep the output from some text, however it is split, or from most of the tokens."""

import weakref
from collections.abc import Callable, Hashable
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field
from pydantic.dataclasses import dataclass

from samplers import limits
from samplers.chain import Sampler
from samplers.chain.arguments import Allowed
from samplers.chain.cache import BoundedCache
from samplers.errors import SamplerError
from samplers.filter_tables import FilterTable, StandInTable
from samplers.primitives import Filter, Primitive
from samplers.rules.fields import Flag, Number, Text, TokenId
from samplers.rules.unicode_scripts import characters_of, ranges_of
from samplers.vocabulary import StandInVocabulary, Vocabulary, known_end_tokens, known_index
from samplers.vocabulary.character_filter import character_filter
from samplers.vocabulary.string_filter import string_filter
from samplers.vocabulary.token_search import search_of

# The microseconds that it takes to build a table, at most.
_STRINGS, _SCRIPTS, _PER_ID = 1500, 20_000, 0.002

_tables: weakref.WeakKeyDictionary[object, BoundedCache[FilterTable]] = weakref.WeakKeyDictionary()
_in_use: weakref.WeakValueDictionary[Hashable, FilterTable] = weakref.WeakValueDictionary()


def _is_short(string: str) -> str:
    if len(string.encode()) > limits.BANNED_BYTES:
        raise ValueError("too long")
    return string


_Penalty = Annotated[
    Annotated[Number, Field(gt=0)] | None,
    Field(description="What such a token loses. None masks it."),
]
_ScriptList = Annotated[tuple[Text, ...], Field(max_length=limits.SCRIPTS)] | None
_SCRIPT_LIST = Allowed(f"None or a list of up to {limits.SCRIPTS} script names and ranges")


@dataclass(frozen=True)
class BanText(Sampler):
    """Forbid strings, by masking every token that would complete one.

    It compares bytes, so it catches each way to split a string into tokens. A string also matches
    inside a longer word. Only the output is read, and special tokens break a match. If the bans
    would drop every live token, the step is skipped.

    It blocks a string's last token and does not rewind, so the model may misspell its way round.
    KoboldCpp and exllamav3 go back to the string's first token instead.
    """

    strings: Annotated[
        tuple[Annotated[Text, AfterValidator(_is_short)], ...],
        Field(max_length=limits.BANNED_STRINGS, description="[] is off."),
        Allowed(
            f"a list of up to {limits.BANNED_STRINGS:,} strings, "
            f"each of 1 to {limits.BANNED_BYTES} bytes"
        ),
    ]
    ignore_case: Annotated[Flag, Field(description="Compare by simple case folding.")] = True
    penalty: _Penalty = None

    warm_up_text = 'ban_text(["a"]) | ban_text(["a"], ignore_case=False)'

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if not self.strings:
            return []
        if isinstance(vocabulary, StandInVocabulary):
            time = _STRINGS + sum(map(_time_for, self.strings))
            return [Filter(StandInTable(max(map(len, self.strings)), time))]
        search = search_of(vocabulary.tokenizer, self.ignore_case)
        key = self.strings, self.ignore_case
        table = _kept(vocabulary, key, lambda: string_filter(search, self.strings))
        return [Filter(table, self.penalty or 0.0)]


@dataclass(frozen=True)
class Scripts(Sampler):
    """Keep the output in some writing systems, or out of them. Give either `allow` or `ban`.

    An entry is a Unicode Script name, such as `"Han"`, or a range, such as `"U+3000-U+303F"`. A
    token is dropped if it completes a forbidden character, or leaves bytes that only forbidden
    characters can finish. Special tokens always stay. Digits, emoji and most punctuation, Chinese
    included, are in the script Common. If every live token would be dropped, the step is skipped.
    """

    allow: Annotated[
        _ScriptList, Field(description="Common and Inherited are allowed too."), _SCRIPT_LIST
    ] = None
    ban: Annotated[_ScriptList, Field(description="[] is off."), _SCRIPT_LIST] = None
    penalty: _Penalty = None

    warm_up_text = 'scripts(ban=["Han"])'

    def __post_init__(self) -> None:
        if (self.allow is None) == (self.ban is None):
            raise SamplerError('give either allow or ban, as in scripts(ban=["Han"]).')
        for entry in self.allow or self.ban or ():
            ranges_of(entry)

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.ban == ():
            return []
        if isinstance(vocabulary, StandInVocabulary):
            return [Filter(StandInTable(1, _SCRIPTS))]
        search = search_of(vocabulary.tokenizer, folds=False)

        def build() -> FilterTable:
            if self.allow is None:
                return character_filter(search, characters_of(self.ban or ()))
            return character_filter(search, ~characters_of([*self.allow, "Common", "Inherited"]))

        return [Filter(_kept(vocabulary, (self.allow, self.ban), build), self.penalty or 0.0)]


@dataclass(frozen=True)
class Allow(Sampler):
    """Mask all but the listed tokens.

    With `end=False` it is vLLM's `allowed_token_ids`. If none of them is live, the step is skipped.
    """

    tokens: Annotated[
        tuple[Annotated[TokenId, Field(lt=limits.ALLOWED_IDS)], ...],
        Field(min_length=1),
        Allowed(f"a list of one or more token ids, each below {limits.ALLOWED_IDS:,}"),
    ]
    end: Annotated[Flag, Field(description="Allow the end tokens too.")] = True

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        vocabulary.check("tokens", self.tokens)
        ends = known_end_tokens(vocabulary) if self.end else ()
        allowed = [*self.tokens, *(token for token in ends if token < limits.ALLOWED_IDS)]
        if isinstance(vocabulary, StandInVocabulary):
            return [Filter(StandInTable(0, _PER_ID * max(allowed)))]
        return [Filter(_all_but(allowed), chooses_rest=True)]


@dataclass(frozen=True)
class KnownTokens(Sampler):
    """Mask the ids for which the tokenizer has no entry.

    Models pad their output layer with such ids, and drawing one breaks decoding.
    """

    warm_up_text = "known_tokens()"

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if isinstance(vocabulary, StandInVocabulary):
            return [Filter(StandInTable(0, 0))]
        tokenizer = vocabulary.tokenizer
        table = _kept(vocabulary, (), lambda: _all_but([*tokenizer.get_vocab().values()]))
        return [Filter(table, chooses_rest=True)]


def _time_for(string: str) -> float:
    """Return the microseconds that a banned string takes to prepare. Long ones have long keys."""
    size = len(string.encode())
    return 12 + 2 * size + 0.14 * max(size - 32, 0) ** 2


def _all_but(tokens: list[int]) -> FilterTable:
    """Return a table that chooses all the other tokens, as far as its bits go."""
    chosen = np.ones(max(tokens) // 32 * 32 + 32, bool)
    chosen[tokens] = False
    return FilterTable(chosen)


def _kept(vocabulary: Vocabulary, key: Hashable, build: Callable[[], FilterTable]) -> FilterTable:
    """Return a table that is built once for a tokenizer, whichever chains it stands in."""
    cache = _tables.setdefault(known_index(vocabulary), BoundedCache(limits.CACHE_BYTES))
    if (table := cache.get(key)) is None:
        table = _in_use[cache, key] = _in_use.get((cache, key)) or build()
        cache.put(key, table, table.packed.nbytes + 16 * len(repr(key)))
    return table
