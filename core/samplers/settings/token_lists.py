"""Readers of biases and bans, in the forms that each tool gives them."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from samplers import limits
from samplers.settings.values import (
    Unreadable,
    as_list,
    is_false,
    items,
    json_or_none,
    lower_keys,
    number,
)

Phrase = str | tuple[float, ...]

_DIGITS = re.compile(r"\s*-?[0-9]+\s*")  # with a sign it is a wrong id, not text
_ID_LIST = re.compile(r"\s*[0-9]+(\s*,\s*[0-9]+)*[\s,]*")
_BIASES = "a mapping, or a list of pairs, from token ids or text to finite numbers or false"
_PHRASES = "a list of strings or of lists of token ids"


@dataclasses.dataclass(frozen=True)
class BannedText:
    """A string that its tool bans as text, in any case, rather than as a run of tokens."""

    text: str


def biases(value: object) -> list[tuple[str | float, float | None]]:
    """Read pairs of a token id or text, and its bias. A bias of None is a ban."""
    if isinstance(value, str) and isinstance(decoded := json_or_none(value), dict | list):
        value = decoded
    is_mapping = isinstance(value, Mapping)
    entries = as_list(list(value.items()) if isinstance(value, Mapping) else value, _BIASES)
    try:
        pairs = map(_keyed_pair, entries) if is_mapping else _listed_pairs(entries)
        return [(target, _bias(bias)) for target, bias in pairs if bias is not None]
    except Unreadable:
        raise Unreadable(_BIASES) from None


def _keyed_pair(entry: tuple[Any, object]) -> tuple[str | float, object]:
    key, bias = entry
    is_text = isinstance(key, str) and not _DIGITS.fullmatch(key)
    return key if is_text else number(key), bias


def _listed_pairs(entries: list[Any]) -> Iterator[tuple[str | float, object]]:
    for entry in entries:
        item = lower_keys(entry) if isinstance(entry, Mapping) else {}
        if isinstance(item.get("text"), str) and "value" in item:
            yield from ((target, item["value"]) for target in _sillytavern_targets(item["text"]))
        elif isinstance(entry, list | tuple) and len(entry) == 2:
            yield entry[0] if isinstance(entry[0], str) else number(entry[0]), entry[1]
        else:
            raise Unreadable(_BIASES)


def _sillytavern_targets(text: str) -> list[Any]:
    text = text.strip()
    if (ids := _ids_in_brackets(text)) is not None:
        return ids
    if text.startswith("{") and text.endswith("}"):
        return [text[1:-1]] if text[1:-1] else []
    return [f" {text}"] if text else []


def _bias(value: object) -> float | None:
    is_ban = is_false(value) or (isinstance(value, float) and value == -math.inf)
    return None if is_ban else number(value)


def phrase_biases(value: object) -> list[tuple[Phrase, float]] | None:
    """Read transformers' `sequence_bias`: pairs, or a mapping, from runs of ids to numbers."""
    what = "a list of pairs of a list of token ids and a finite number"
    pairs = as_list(list(value.items()) if isinstance(value, Mapping) else value, what)
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise Unreadable(what)
    runs = id_phrases([run for run, _ in pairs])
    if len(runs) != len(pairs):
        raise Unreadable(what)
    # A run that is listed twice has its last bias there.
    return [*dict(zip(runs, (number(bias) for _, bias in pairs), strict=True)).items()] or None


def two_numbers(value: object) -> tuple[float, ...] | None:
    """Read a pair of numbers. An empty list is off."""
    if len(numbers := tuple(map(number, items(value)))) not in (0, 2):
        raise Unreadable("a list of two numbers")
    return numbers or None


def phrases(value: object) -> list[Phrase]:
    if isinstance(value, str):
        value = decoded if isinstance(decoded := json_or_none(value), list) else value.splitlines()
    entries = (_phrase(entry) for entry in as_list(value, _PHRASES) if entry is not None)
    return [entry for entry in entries if entry]


def _phrase(entry: object) -> Phrase:
    if isinstance(entry, str):
        return entry
    if isinstance(entry, list | tuple) and len(entry) <= limits.SEQUENCE:
        return tuple(map(number, entry))
    raise Unreadable(_PHRASES)  # a bare id might be one token, or part of a phrase


def id_phrases(value: object) -> list[Phrase]:
    """Read lists of token ids. Text is refused: an id in quotes would be banned as its digits."""
    with contextlib.suppress(Unreadable):
        found = phrases(value)
        if not any(isinstance(phrase, str) for phrase in found):
            return found
    raise Unreadable("a list of lists of token ids")


def single_ids(value: object) -> list[Phrase]:
    return [(token,) for token in _ids(value)]


def allowed_ids(value: object) -> tuple[float, ...] | None:
    """Read a list of ids. An empty one is off."""
    return tuple(dict.fromkeys(_ids(value))) or None


def _ids(value: object) -> list[float]:
    try:
        return [number(item) for item in items(value)]
    except Unreadable:
        raise Unreadable("a list of token ids") from None


def banned_strings(value: object) -> list[Phrase | BannedText]:
    """Read a list of strings to ban as text. A list of ids among them stays a phrase."""
    return [BannedText(one) if isinstance(one, str) else one for one in phrases(value)]


def lite_bans(value: object) -> list[Phrase | BannedText]:
    """Read Kobold Lite's strings, which it saves as one text with a separator."""
    return banned_strings(value.split("||$||") if isinstance(value, str) else value)


def is_id_list(value: object) -> bool:
    """Return whether a value is text that holds only numbers, with commas between them."""
    is_short = isinstance(value, str) and len(value) <= limits.TEXT_BYTES
    return is_short and bool(_ID_LIST.fullmatch(str(value)))


def banned_tokens(value: object) -> list[Phrase | BannedText]:
    """Read ids with commas between them, as TabbyAPI takes them, or else as `banned_lines`."""
    return list(single_ids(value)) if is_id_list(value) else banned_lines(value)


def banned_lines(value: object) -> list[Phrase | BannedText]:
    """Read KoboldCpp's list, or SillyTavern's lines, of which only the quoted ones are text."""
    if isinstance(value, str) and isinstance(decoded := json_or_none(value), list):
        value = decoded
    if not isinstance(value, str):
        entries = as_list(value, _PHRASES)
        return banned_strings([[one] if isinstance(one, int | float) else one for one in entries])
    found: list[Phrase | BannedText] = []
    for line in as_list(value.splitlines(), _PHRASES):
        if (ids := _ids_in_brackets(line)) is not None:
            found += [(token,) for token in ids]
        elif bare := line.strip():
            is_quoted = len(bare) > 1 and bare[0] == bare[-1] == '"'
            found += banned_strings([bare[1:-1]]) if is_quoted else [line]
    return found


def _ids_in_brackets(text: str) -> list[float] | None:
    ids = json_or_none(text) if text.lstrip().startswith("[") else None
    if isinstance(ids, list) and all(type(token) in (int, float) for token in ids):
        return [number(token) for token in ids]
    return None
