"""The types of argument that several rules share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictStr

from samplers import limits
from samplers.chain.arguments import Allowed

_NO_NUMBERS = bool, np.bool_, str, bytes


def _only_numbers(value: Any) -> Any:
    """Refuse values such as `True` and `"1"`, which pydantic would read as numbers."""
    if isinstance(value, _NO_NUMBERS):
        raise ValueError("not a number")
    return value


def as_pairs(given: Any) -> Any:
    """Return a mapping as its pairs, and anything else as it is."""
    return tuple(given.items()) if isinstance(given, Mapping) else given


def _only_utf8(text: str) -> str:
    text.encode()
    return text


Number = Annotated[float, BeforeValidator(_only_numbers)]
Integer = Annotated[int, Field(le=limits.INTEGER), BeforeValidator(_only_numbers)]
Flag = StrictBool
AnyText = Annotated[StrictStr, AfterValidator(_only_utf8)]
Text = Annotated[StrictStr, Field(min_length=1), AfterValidator(_only_utf8)]
TokenId = Annotated[int, Field(ge=0, le=limits.INTEGER), BeforeValidator(_only_numbers)]

Share = Annotated[Number, Field(ge=0, le=1)]
ShortText = Annotated[Text, Field(max_length=limits.SEQUENCE)]
ShortIds = Annotated[tuple[TokenId, ...], Field(min_length=1, max_length=limits.SEQUENCE)]
Phrase = Text | ShortIds

MinKeep = Annotated[Integer, Field(ge=1, description="At least this many tokens stay.")]
Window = Annotated[
    Annotated[Integer, Field(ge=1)] | None,
    Field(description="How many of the newest tokens are read. None reads them all."),
]
Scope = Annotated[
    Literal["all", "output", "prompt"],
    Field(description="Where earlier uses of a token count: everywhere, or in one of the two."),
]
Protect = Annotated[
    tuple[TokenId | ShortText, ...],
    Field(description="Never masked. A string stands for every token that contains it."),
    Allowed("a list of token ids and of strings of 1 to 64 characters"),
]


def reading(window: int | None, scope: str) -> dict[str, Any]:
    """Return the fields by which a `HistoryEdit` reads this window and scope."""
    return {"window": window, "output_only": scope == "output", "prompt_only": scope == "prompt"}
