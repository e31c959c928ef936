"""Rules that sharpen or flatten the distribution and keep the tokens' order."""

from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from samplers.chain import Sampler
from samplers.primitives import GREEDY_BELOW, Bend, KeepBest, Primitive, Scale, ScaleByEntropy
from samplers.rules.fields import Number
from samplers.vocabulary import Vocabulary


@dataclass(frozen=True)
class Temperature(Sampler):
    """Divide the logits by `t`: below 1 sharpens the distribution, above 1 flattens it.

    A `t` below 1e-5 is greedy: only the best token stays, and among ties the lowest id is drawn.
    """

    t: Annotated[Number, Field(ge=0, description="1 is off; 0 is greedy.")]

    @property
    def greedy(self) -> bool:
        return self.t < GREEDY_BELOW

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.greedy:
            return [KeepBest(1)]
        return [] if self.t == 1 else [Scale(self.t)]


@dataclass(frozen=True)
class DynamicTemperature(Sampler):
    """Use a low temperature where the model is sure and a high one where it is not.

    The temperature is `low + (high - low) * (entropy / ln(live tokens)) ** exponent`. Below 1e-5
    only the best token stays. llama.cpp takes a centre and a range in place of the two ends.

    By kalomaze, as in text-generation-webui.
    """

    low: Annotated[Number, Field(ge=0, description="The temperature at no entropy.")]
    high: Annotated[Number, Field(ge=0, description="For maximum entropy; at least `low`.")]
    exponent: Annotated[Number, Field(gt=0, description="Above 1 leans towards `low`.")] = 1.0

    def __post_init__(self) -> None:
        if self.low > self.high:
            raise ValueError(f"low must be from 0 to high ({self.high}); got {self.low}.")

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.low == self.high == 1:
            return []
        return [ScaleByEntropy(self.low, self.high, self.exponent)]


@dataclass(frozen=True)
class QuadraticSmoothing(Sampler):
    """Bring the leading tokens closer together and push the tail further down.

    A gap of `g` to the best logit becomes `factor * g**2 * (3 - curve + (curve - 1) * g) / 2`.
    Outside 1 to 3, `curve` would change the tokens' order.

    By kalomaze, as in text-generation-webui.
    """

    factor: Annotated[Number, Field(ge=0, description="0 is off; higher is sharper.")]
    curve: Annotated[Number, Field(ge=1, le=3, description="1 is quadratic, 3 is cubic.")] = 1.0

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        if self.factor == 0:
            return []
        return [Bend(self.factor * ((3 - self.curve) / 2), self.factor * ((self.curve - 1) / 2))]
