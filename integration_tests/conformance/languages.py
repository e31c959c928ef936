"""The oracle for grammars. It uses no grammar engine, only the `regex` package's partial matching.

Beside each rule of the cases stands a pattern for the same texts, worked out from its definition.
"""

import numpy as np
import regex

import samplers

from . import tokens
from .driver import Request

SCHEMA = (
    'json_schema({"type": "object", "properties": {"ok": {"type": "boolean"}, '
    '"n": {"type": "integer", "minimum": 8, "maximum": 12}}, '
    '"required": ["ok", "n"], "additionalProperties": False})'
)
REGEX = 'regex("[a-z]{2,4}-[0-9]+")'
CHOICE = 'choice(["no", "not", "thé", "the inner"])'
LARK = r"""grammar("start: item\nitem: /[a-c]/ | \"(\" item item \")\"")"""
AFTER_TOKEN = 'choice(["yes", "no"], after="</think>")'
AFTER_TEXT = 'regex("[0-9]{2}", after=".")'  # the token ".\n" runs on into white space
QUOTE = 'quote("an inner ear")'
TAGS = (
    'tags([{"begin": "<tool_call>f", "schema": {"type": "boolean"}, "end": "</tool_call>"}], '
    '["<tool_call>"])'
)

MORE_GRAMMARS = [
    Request(f'{QUOTE} | logit_bias({{"a": 12, " ": 12}})', max_tokens=12),
    Request(f'{TAGS} | logit_bias({{"<tool_call>": 30, "</tool_call>": 15}})', max_tokens=12),
]

# One character of well-formed UTF-8, from table 3-7 of the Unicode standard.
_CHARACTER = (
    r"[\x00-\x7f]|(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf]"
    r"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf]"
)
_FREE = f"(?:(?!<tool_call>)(?:{_CHARACTER}))*"
_GAP = r"[ \t\r\n]{0,8}"
_PATTERNS = {
    SCHEMA: r'\{"ok": (true|false), "n": (8|9|10|11|12)\}',
    REGEX: "[a-z]{2,4}-[0-9]+",
    CHOICE: "no|not|thé|the inner",
    LARK: r"([abc]|\((?1)(?1)\))",
    AFTER_TOKEN: "yes|no",
    AFTER_TEXT: "[0-9][0-9]",
    QUOTE: "|(an)? ?|(an )?inner ?| inner ?|((an)? )?inner ear| ?ear",
    TAGS: f"{_FREE}(?:<tool_call>f(?:true|false)</tool_call>{_FREE})*",
}
_BY_RULE = {rule: pattern for text, pattern in _PATTERNS.items() for rule in samplers.parse(text)}
_SPELLINGS = [
    bytes.fromhex(text[3:5]) if text in tokens.BYTES else text.replace("▁", " ").encode()
    for text in tokens.IDS
]


def split(chain):
    """The chain's grammar, if it has one, and its other samplers."""
    grammar = next((rule for rule in chain if rule in _BY_RULE), None)
    return grammar, samplers.Chain(*(rule for rule in chain if rule != grammar))


def masked(grammar, output, raw):
    if grammar is None:
        return raw
    text = b"".join(_SPELLINGS[token] for token in output)
    allowed = [_matches(grammar, text + spelling, partial=True) for spelling in _SPELLINGS]
    allowed[tokens.PAD] = allowed[tokens.START] = _is_waiting(grammar, text)
    allowed[tokens.END] = _matches(grammar, text, partial=False)
    return np.where(allowed, raw, -np.inf)


def readings(row):
    """Where the text is forced, an engine may allow only the token that the tokenizer would use."""
    live = {token: _SPELLINGS[token] for token in np.flatnonzero(row > -np.inf)}
    longest = max(live, key=lambda token: len(live[token]), default=None)
    if len(live) < 2 or not all(live[longest].startswith(text) for text in live.values()):
        return [row]
    return [row, np.where(np.arange(len(row)) == longest, row, -np.inf)]


def _is_waiting(grammar, text):
    return grammar.after is not None and grammar.after.encode() not in text


def _matches(grammar, text, partial):
    pattern = _BY_RULE[grammar]
    if grammar.after is not None:
        _, marker, text = text.partition(grammar.after.encode())
        if not marker:
            return partial
        pattern = f"{_GAP}(?:{pattern})"
    return bool(regex.fullmatch(pattern.encode(), text, partial=partial))
