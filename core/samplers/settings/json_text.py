"""JSON as plain values, refusing what `json.loads` would crash on or quietly misread."""

import json
import re
from collections.abc import Iterable
from typing import Any

from samplers import limits
from samplers.chain.syntax import unique_mapping
from samplers.errors import SamplerError, quote
from samplers.settings.diagnosis import pasting_fault

# A string that never closes takes the rest of the text, so that nothing is scanned twice.
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]', re.DOTALL)
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}
_DECIMAL_COMMA = re.compile(r'"([^"]*)"\s*:\s*-?\d+,\d')
_LOOKAHEAD = 80  # characters after an error, to see what a comma is followed by
_LONGEST_INTEGER = 30  # digits; more are read as a float, since int() refuses thousands


def read_json(text: str) -> Any:
    check_nesting(text)
    try:
        # Not strict: a line break in quotes is often left unescaped.
        return json.loads(text, strict=False, object_pairs_hook=as_mapping, parse_int=integer)
    except json.JSONDecodeError as error:
        before = text[max(error.pos - 60, 0) : error.pos + 1]
        comma = _DECIMAL_COMMA.search(before)
        hint = f" Write {quote(comma[1])} with a decimal point and no comma." if comma else ""
        if not hint and (fault := pasting_fault(text[: error.pos + _LOOKAHEAD], error.pos)):
            hint = f" {fault}"
        raise SamplerError(
            f"Malformed JSON at line {error.lineno}, column {error.colno}: "
            f"{error.msg.removesuffix(' at')}.{hint}"
        ) from None


def check_nesting(text: str) -> None:
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text):
        depth += _DEPTH_CHANGE.get(match[0], 0)
        if depth > limits.NESTING:
            raise too_deep(line=text.count("\n", 0, match.start()) + 1)


def as_mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Return settings as a mapping. Null means that a key is not given, so a value overrides it."""
    pairs = list(pairs)
    given = unique_mapping(pair for pair in pairs if pair[1] is not None)
    return {key: given.get(key) for key, _ in pairs}


def integer(digits: str) -> float:
    return int(digits) if len(digits) <= _LONGEST_INTEGER else float(digits)


def too_deep(line: int) -> SamplerError:
    return SamplerError(f"Settings are nested more than {limits.NESTING} deep at line {line}.")
