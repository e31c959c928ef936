"""The types of argument that several rules share."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictStr

from samplers import limits

_NO_NUMBERS = bool, np.bool_, str, bytes


def _only_numbers(value: Any) -> Any:
    """pydantic would read `True` and `"1"` as numbers."""
    if isinstance(value, _NO_NUMBERS):
        raise ValueError("not a number")
    return value


def _only_utf8(text: str) -> str:
    text.encode()
    return text


Number = Annotated[float, BeforeValidator(_only_numbers)]
Integer = Annotated[int, Field(le=limits.INTEGER), BeforeValidator(_only_numbers)]
Flag = StrictBool
Text = Annotated[StrictStr, Field(min_length=1), AfterValidator(_only_utf8)]
TokenId = Annotated[int, Field(ge=0, le=limits.INTEGER), BeforeValidator(_only_numbers)]

Share = Annotated[Number, Field(ge=0, le=1)]
ShortText = Annotated[Text, Field(max_length=limits.SEQUENCE)]
ShortIds = Annotated[tuple[TokenId, ...], Field(min_length=1, max_length=limits.SEQUENCE)]

MinKeep = Annotated[Integer, Field(ge=1, description="At least this many tokens stay.")]
Window = Annotated[
    Annotated[Integer, Field(ge=1)] | None,
    Field(description="How many of the newest tokens are read. None reads them all."),
]
Scope = Annotated[
    Literal["all", "output"],
    Field(description='"all" reads the prompt and the output; "output" leaves the prompt out.'),
]
