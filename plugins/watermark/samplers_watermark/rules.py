"""Defines the `watermark` sampler."""

import functools
from typing import Annotated, Any

from pydantic import Field
from pydantic.dataclasses import dataclass

from samplers import Sampler, Vocabulary
from samplers.primitives import Keyed, Primitive
from samplers.toolkit import Allowed, Integer, limits
from samplers_watermark import keys


@dataclass(frozen=True)
class Watermark(Sampler):
    """Draw the token so that whoever has the secret can later recognise the text.

    The draw's random numbers come from the secret and the last `context` output tokens, so the
    probabilities stay as they are. The key `"main"` stands for the secret in the environment
    variable `SAMPLERS_WATERMARK_MAIN`. A context that has occurred in the last `history` tokens
    gets an ordinary draw. It must end its chain. Greedy output carries no mark.

    Aaronson's Gumbel-max watermark, bit for bit as in vLLM.
    """

    key: Annotated[Any, Allowed(keys.NAME_RULE)]
    context: Annotated[
        Integer, Field(ge=1, le=limits.KEYED_CONTEXT, description="The detector needs the same.")
    ] = 4
    history: Annotated[Integer, Field(ge=0, description="0 marks repeats too, which can loop.")] = (
        8192
    )

    is_for_operators = True

    def __post_init__(self) -> None:
        keys.check_name(self.key)

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [Keyed(functools.partial(keys.read_secret, self.key), self.context, self.history)]
