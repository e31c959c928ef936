"""Finds the schemas that `%json` puts in a Lark text."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator

from samplers import SamplerError

# Even in a string or a comment: a reader that disagreed with llguidance's about where those end
# would let a schema by unchecked.
_DIRECTIVE = re.compile(r"%json\s*(?=\{|true|false)")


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
