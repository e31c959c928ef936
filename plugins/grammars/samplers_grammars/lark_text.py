"""Finds the parts of a Lark text: its definitions, its schemas and the tokens that it names."""

from __future__ import annotations

import collections
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping

from samplers import SamplerError

# Even in a string or a comment: a reader that disagreed with llguidance's about where those end
# would let a schema by unchecked.
_DIRECTIVE = re.compile(r"%json\s*(?=\{|true|false)")
_DEFINITION = re.compile(r"^[ \t]*[?!]?([\w-]+)[^:\n]{0,200}:", re.MULTILINE)
_SYMBOL = re.compile(r'(?://|#).*|"(?:\\.|[^"\\\n])*"|/(?:\\.|[^/\\\n])+/|%json|[\w-]+|\|')
_TOKEN_OR_TEXT = re.compile(r'(?://|#).*|"(?:\\.|[^"\\\n])*"?|/(?:\\.|[^/\\])*/?|(<[^<>\s]+>)')


def names_tokens(text: str) -> bool:
    """Return whether it refers to a token outside quotes, as `<think>` and `<[7]>` do."""
    return any(_TOKEN_OR_TEXT.findall(text))


def with_token_ids(text: str, ids: Mapping[str, int]) -> str:
    """Return the text with each token that it names given by its id."""
    return _TOKEN_OR_TEXT.sub(lambda one: f"<[{ids[one[1]]}]>" if one[1] in ids else one[0], text)


def definitions(text: str) -> list[tuple[str, str]]:
    """Return the name and the body of each rule and terminal, without the text of any schema."""
    _, *pieces = _DEFINITION.split(replace_schemas(text, lambda schema: ""))
    return list(zip(pieces[::2], pieces[1::2], strict=True))


def is_plainly_ambiguous(text: str) -> bool:
    """Return whether a rule can both start and end with itself, as `sum: sum "+" sum` does."""
    starts, ends = (
        collections.defaultdict[str, set[str]](set),
        collections.defaultdict[str, set[str]](set),
    )
    pairs = set()
    for name, body in definitions(text):
        symbols = [one for one in _SYMBOL.findall(body) if not one.startswith(("//", "#", '""'))]
        for is_bar, group in itertools.groupby(symbols, "|".__eq__):
            if not is_bar:
                first, *rest = group
                starts[first].add(name)
                ends[[first, *rest][-1]].add(name)
                pairs |= {(name, first, rest[-1])} if rest else set()
    started, ended = (functools.cache(functools.partial(_closure, one)) for one in (starts, ends))
    return any(first in started(name) and last in ended(name) for name, first, last in pairs)


def _closure(users: dict[str, set[str]], name: str) -> set[str]:
    """Return `name`, its users, their users, and so on."""
    found, waiting = {name}, [name]
    while waiting:
        new = users[waiting.pop()] - found
        found |= new
        waiting += new
    return found


def schemas(text: str) -> list[str]:
    return [text[start:end] for start, end in _spans(text)]


def replace_schemas(text: str, replace: Callable[[str], str]) -> str:
    for start, end in reversed(list(_spans(text))):
        text = text[:start] + replace(text[start:end]) + text[end:]
    return text


def _spans(text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while found := _DIRECTIVE.search(text, end):
        try:
            _, end = json.JSONDecoder().raw_decode(text, found.end())
        except (ValueError, RecursionError) as error:
            raise SamplerError(f"what follows %json is not JSON: {error!s:.120}.") from None
        yield found.end(), end
