"""Reads settings as people type them and model cards print them: `min_p=0.05, TopK=20`."""

import re

from samplers import SamplerError
from samplers.toolkit import quote, unique_mapping
from samplers.toolkit.dialects import Flattened, Source

_KEY = r"(?P<key>[A-Za-z][\w-]{0,63}(?: [A-Za-z][\w-]{0,63})?)[^\S\n]*(?:=|:(?![/\\]))[^\S\n]*"
_STRING = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_INNER = rf"""{_STRING}|[^\[\]{{}}"']"""
_LIST = rf"[\[{{](?:{_INNER}|[\[{{](?:{_INNER})*[\]}}])*[\]}}]"
# A comma before a digit stays in the value, so that 0,05 is refused and not read as 0.
_BARE = r"""[^\s,;|=#"'\[{](?:[^\s,;|=#]|,(?=\d))*"""
_PAIR = re.compile(rf"{_KEY}(?P<value>{_STRING}|{_LIST}|{_BARE})(?![^\s,;#])")
_BETWEEN = re.compile(r"(?:[\s,;]|#.*|and\s)*")


def read(source: Source) -> Flattened | None:
    text = source.text
    at = _past_gap(text, 0)
    if not re.match(_KEY, text[at:]) or source.file_name.endswith((".py", ".sh", ".toml")):
        return None
    pairs = []
    while at < len(text):
        if not (pair := _PAIR.match(text, at)):
            line = text.count("\n", 0, at) + 1
            raise SamplerError(
                f"Expected name=value at line {line}; got {quote(text[at:])}. Divide pairs with "
                "commas, or write chain text such as top_k(40) | min_p(0.05)."
            )
        pairs.append((_key(pair["key"]), _value(pair["value"])))
        at = _past_gap(text, pair.end())
    return Flattened(unique_mapping(pairs))


def _past_gap(text: str, at: int) -> int:
    gap = _BETWEEN.match(text, at)
    return gap.end() if gap else at


def _key(written: str) -> str:
    """Return `top_k` for `TopK`, `top-k` or `Top K`."""
    return re.sub(r"[ -]|(?<=[a-z])(?=[A-Z])", "_", written).lower()


def _value(written: str) -> str | None:
    """Return a value as unquoted text, or None. Each setting decodes its own numbers and lists."""
    if written[0] in "\"'":
        return written[1:-1].replace("\\n", "\n").replace('\\"', '"')
    return None if written.lower() in ("none", "null") else written
