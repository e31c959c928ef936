"""The syntax of chain text: calls joined by `|`, whose arguments are literals, calls or chains.

The parser is our own because `ast.parse` can crash the interpreter on hostile input.
"""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from samplers import limits
from samplers.errors import SamplerError, quote

# A string that never closes takes the rest of the text, so that nothing is scanned twice.
_TOKEN = re.compile(
    r"""
      [,()\[\]{}|:=]
    | [-+]? (?: \d+\.?\d* | \.\d+ ) (?: [eE][-+]?\d+ )?
    | r? "  [^"\\]* (?: \\.[^"\\]* )*  "?
    | r? '  [^'\\]* (?: \\.[^'\\]* )*  '?
    | [-+]? [A-Za-z_]\w*
    | \S
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_STRING = re.compile(
    r"""(r?)(?:"([^"\\]*(?:\\.[^"\\]*)*)"|'([^'\\]*(?:\\.[^'\\]*)*)')""", re.DOTALL
)
_ESCAPE = re.compile(
    r"\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|U00(?:0[\da-fA-F]|10)[\da-fA-F]{4}|[0-7]{1,3}|.)",
    re.DOTALL | re.ASCII,
)
_ESCAPED = dict(zip("abfnrtv\\/'\"", "\a\b\f\n\r\t\v\\/'\"", strict=True))
_WORDS = {"None": None, "null": None, "True": True, "true": True, "False": False, "false": False}
_LONGEST_INTEGER = 30  # digits; more are read as a float, since int() refuses thousands


class WrittenCall(NamedTuple):
    name: str
    args: list[Any]
    kwargs: dict[str, Any]


class WrittenChain(list[WrittenCall]):
    """An argument that is a call, or several joined by `|`."""


class Spelled:
    """A value whose `str` is chain text, so that it can be an argument."""

    __slots__ = ()


def read_calls(text: str) -> tuple[list[WrittenCall], list[WrittenCall]]:
    """Return the calls of a chain, and those that stand in their arguments."""
    parser = _Parser(text)
    calls = [] if parser.skip("") else [parser.call()]
    while calls and not parser.skip(""):
        parser.expect("|", "'|' between samplers")
        calls.append(parser.call())
    return calls, parser.nested


def split_steps(text: str) -> list[str]:
    """Return the parts of chain text between its outermost bars, without their white space."""
    _check_size(text)
    steps, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "|" and not depth:
            steps.append(text[start : token.start()].strip())
            start = token.end()
    return [*steps, text[start:].strip()]


def write_call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    keywords = [f"{key}={write_literal(value)}" for key, value in kwargs.items()]
    return f"{name}({', '.join([*map(write_literal, args), *keywords])})"


def write_literal(value: Any) -> str:
    if isinstance(value, int) or value is None:
        return repr(value)
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0")  # the sum turns -0.0 into 0.0
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Spelled):
        return str(value)
    if isinstance(value, Mapping):
        pairs = (f"{write_literal(key)}: {write_literal(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if not isinstance(value, Iterable):
        raise SamplerError(
            f"Chain text cannot spell the argument {quote(value)}. Use numbers, strings, None, "
            "and lists and mappings of them; for a choice, use a Literal."
        )
    return f"[{', '.join(map(write_literal, value))}]"


def unique_mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Return the pairs as a mapping. A key may be given twice only with equal values."""
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if (first := mapping.setdefault(key, value)) is not value and first != value:
            raise SamplerError(
                f"{quote(key)} is given twice, and the values disagree: "
                f"{quote(first)} and {quote(value)}. Keep one of them."
            )
    return mapping


def _check_size(text: str) -> None:
    if len(text) > limits.TEXT_BYTES or len(text.encode(errors="replace")) > limits.TEXT_BYTES:
        raise SamplerError(f"A chain may have at most {limits.TEXT_BYTES} bytes of text.")


class _Parser:
    def __init__(self, text: str) -> None:
        _check_size(text)
        self._text = text
        self._tokens: list[str] = [*_TOKEN.findall(text), "", ""]  # "" is the end
        self._at, self.nested = 0, list[WrittenCall]()

    def call(self, depth: int = 0) -> WrittenCall:
        call = WrittenCall(self._tokens[self._at], [], {})
        if not call.name.isidentifier():
            self._fail("a sampler, such as min_p(0.05)")
        self._at += 1
        self.expect("(", "'(' after the sampler's name, as in min_p(0.05)")
        self._items(")", lambda inner: self._argument(call, inner), depth + 1)
        return call

    def value(self, depth: int) -> Any:
        token = self._tokens[self._at]
        if token.isdecimal() and len(token) <= _LONGEST_INTEGER:
            self._at += 1
            return int(token)
        if token.isidentifier() and self._tokens[self._at + 1] == "(":
            return self._chain(depth)
        if self.skip("["):
            return self._items("]", self.value, depth + 1)
        if self.skip("("):
            items = self._items(")", self.value, depth + 1)
            is_tuple = len(items) != 1 or self._tokens[self._at - 2] == ","
            return items if is_tuple else items[0]
        if self.skip("{"):
            return unique_mapping(self._items("}", self._pair, depth + 1))
        try:
            scalar = _scalar(token)
        except ValueError:
            self._fail("a number, a string in quotes, a list, True, False or None")
        self._at += 1
        return scalar

    def skip(self, token: str) -> bool:
        found = self._tokens[self._at] == token
        self._at += found
        return found

    def expect(self, token: str, wanted: str) -> None:
        if not self.skip(token):
            self._fail(wanted)

    def _chain(self, depth: int) -> WrittenChain:
        calls = WrittenChain([self.call(depth)])
        while self.skip("|"):
            calls.append(self.call(depth))
        self.nested += calls
        return calls

    def _items(self, close: str, read: Callable[[int], Any], depth: int) -> list[Any]:
        if depth > limits.NESTING:
            self._fail(f"at most {limits.NESTING} levels of nesting")
        items, tokens = [], self._tokens
        while tokens[self._at] != close:
            items.append(read(depth))
            if tokens[self._at] == ",":
                self._at += 1
            elif tokens[self._at] != close:
                self._fail(f"',' or {close!r}")
        self._at += 1
        return items

    def _argument(self, call: WrittenCall, depth: int) -> None:
        name = self._tokens[self._at]
        if name.isidentifier() and self._tokens[self._at + 1] == "=":
            if name in call.kwargs:
                self._fail("an argument that has not been given yet")
            self._at += 2
            call.kwargs[name] = self.value(depth)
        elif call.kwargs:
            self._fail("name=value, since the argument before it has a name")
        else:
            call.args.append(self.value(depth))

    def _pair(self, depth: int) -> tuple[Any, Any]:
        if self._tokens[self._at] in ("[", "(", "{") or self._tokens[self._at + 1] == "(":
            self._fail("a string or a number as a key")
        key = self.value(depth)
        self.expect(":", "':'")
        return key, self.value(depth)

    def _fail(self, wanted: str) -> NoReturn:
        match = next(itertools.islice(_TOKEN.finditer(self._text), self._at, None), None)
        start = match.start() if match else len(self._text)
        line = self._text.count("\n", 0, start) + 1
        column = start - self._text.rfind("\n", 0, start)
        found = quote(self._text[start : start + 30]) if match else "the end"
        before = f" after {quote(self._text[max(start - 40, 0) : start])}" if start else ""
        raise SamplerError(
            f"Malformed text at line {line}, column {column}{before}: "
            f"expected {wanted}; found {found}."
        )


def _scalar(token: str) -> Any:
    if token in _WORDS:
        return _WORDS[token]
    if string := _STRING.fullmatch(token):
        is_raw, body = string[1], string[2] or string[3] or ""
        return body if is_raw or "\\" not in body else _unescape(body)
    number = float(token)  # also reads nan and inf, for the sampler to refuse by name
    is_integer = token.lstrip("+-").isdecimal() and len(token) <= _LONGEST_INTEGER
    return int(token) if is_integer and math.isfinite(number) else number


def _unescape(body: str) -> str:
    def character(match: re.Match[str]) -> str:
        code = match[0][1:]
        if code[0] in "01234567":
            return chr(int(code, 8))
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, match[0])

    # JSON writes a character above U+FFFF as two halves, which this round trip joins.
    halves = _ESCAPE.sub(character, body).encode("utf-16-le", "surrogatepass")
    return halves.decode("utf-16-le", "surrogatepass")
