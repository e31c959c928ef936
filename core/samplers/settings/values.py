"""Readers of one value, in the forms that people send.

A reader returns None for a value that means the same as a missing key, so that two ways of
writing "off" agree. It raises `Unreadable` for a value of the wrong kind, and leaves ranges to the
sampler.
"""

import contextlib
import math
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from samplers import limits
from samplers.errors import SamplerError
from samplers.settings.json_text import read_json

ValueReader = Callable[[Any], Any]

_FLAG_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SEPARATORS = re.compile(r"[,;\n]")
_MOST_ITEMS = limits.TEXT_BYTES // 4  # no chain could hold more
_MOST_BREAKER_ENTRIES = 2 * limits.SEARCHES.most  # leaves room for those that are dropped


class Unreadable(Exception):
    """A value has the wrong form. The message completes "the value must be ..."."""


def number(value: object) -> float:
    # float() would read True as 1 and "1_0" as 10.
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_real or (isinstance(value, str) and "_" not in value):
        with contextlib.suppress(ValueError, OverflowError, TypeError):
            result = float(value)  # type: ignore[arg-type]
            if math.isfinite(result):
                return int(result) if result.is_integer() and abs(result) < 2**53 else result
    raise Unreadable("a finite number")


def flag(value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str) and (word := value.strip().lower()) in _FLAG_WORDS:
        return _FLAG_WORDS[word]
    with contextlib.suppress(Unreadable):
        if (digit := number(value)) in (0, 1):
            return digit == 1
    raise Unreadable("true or false")


def is_false(value: object) -> bool:
    """Return whether a value is false, in quotes or not. 0 is not: it may be an id or a bias."""
    return value is False or (isinstance(value, str) and value.strip().lower() == "false")


def lower_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in mapping.items() if isinstance(key, str)}


def number_or_flag(value: object) -> float:
    try:
        return int(flag(value))
    except Unreadable:
        return number(value)


def off_at(*off: float, read: ValueReader = number) -> ValueReader:
    return _off_when(lambda value: value in off, read)


def off_up_to(highest: float) -> ValueReader:
    return _off_when(lambda value: value <= highest, number)


def off_from(lowest: float) -> ValueReader:
    return _off_when(lambda value: value >= lowest, number)


def _off_when(is_off: Callable[[float], bool], read: ValueReader) -> ValueReader:
    return lambda value: None if is_off(result := read(value)) else result


def non_empty(value: object) -> bool | None:
    if is_false(value):
        return None
    # Some servers pass on only strings and numbers, so a list may arrive as its JSON text.
    if isinstance(value, str):
        return None if value.strip() in ("", "[]", "{}") else True
    return None if isinstance(value, list | tuple | Mapping) and not value else True


def as_list(value: object, kind: str) -> list[Any]:
    if is_false(value) or (isinstance(value, str) and not value.strip()):
        return []
    if not isinstance(value, list | tuple):
        raise Unreadable(kind)
    if len(value) > _MOST_ITEMS:
        raise Unreadable(f"a list of at most {_MOST_ITEMS} entries")
    return list(value)


def items(value: object) -> list[str | float]:
    """Read names or numbers: a list, its JSON text, text with separators, or one number alone."""
    if isinstance(value, str):
        decoded = json_or_none(value)
        value = decoded if isinstance(decoded, list) else _SEPARATORS.split(value, _MOST_ITEMS)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        value = [value]
    entries = (_item(entry) for entry in as_list(value, "a list") if entry is not None)
    return [entry for entry in entries if entry != ""]


def _item(entry: object) -> str | float:
    if isinstance(entry, str) and len(entry.strip()) <= limits.SEQUENCE:
        with contextlib.suppress(Unreadable):
            return number(entry)
        return entry.strip()
    try:
        return number(entry)
    except Unreadable:
        raise Unreadable("a list of names or numbers") from None


def breakers(value: object) -> tuple[str | tuple[float, ...], ...]:
    if isinstance(value, str) and len(value) <= limits.TEXT_BYTES:
        value = _breakers_in_text(value)
    if not isinstance(value, list | tuple) or len(value) > _MOST_BREAKER_ENTRIES:
        raise Unreadable("a list of breakers")
    entries = (_breaker(entry) for entry in value if entry is not None)
    return tuple(entry for entry in entries if entry)


def _breaker(entry: object) -> str | tuple[float, ...]:
    if isinstance(entry, str):
        # Only SillyTavern knows what its {{macros}} stand for.
        return "" if "}}" in entry.partition("{{")[2] else entry
    if isinstance(entry, list | tuple) and len(entry) <= limits.SEQUENCE:
        return tuple(map(number, entry))
    raise Unreadable("a list of breakers")


def _breakers_in_text(text: str) -> list[Any]:
    if isinstance(array := json_or_none(text), list):
        return array
    # A lone line break and "1,2" are also JSON once in brackets, but they are meant as text.
    entries = json_or_none(f"[{text}]")
    if entries and all(isinstance(entry, str | list) for entry in entries):
        return entries
    return text.split(",")


def json_or_none(text: str) -> Any:
    if len(text) > limits.TEXT_BYTES:
        raise Unreadable(f"at most {limits.TEXT_BYTES} characters long")
    try:
        return read_json(text)
    except SamplerError:
        return None
