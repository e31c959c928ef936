"""The operations that backends implement. A sampler is defined by the ones that it lowers to.

A token is *live* if its logit `x` is above `-inf`. `p` is the softmax over the `N` live tokens,
`H` its entropy, and `x1` the largest logit. Every cut keeps all the tokens that tie at its edge,
and no primitive empties a row or brings a dropped token back, but for a `Mask`'s end token. Numbers
are finite. Only the names in `__all__` are public.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from samplers.batch.observers import View

__all__ = [
    "Ban",
    "BanRepeats",
    "Bend",
    "Bias",
    "Call",
    "Ceiling",
    "DrawNearProbability",
    "DrawUnderSurprise",
    "Floor",
    "Follower",
    "KeepBest",
    "KeepCurvature",
    "KeepEntropy",
    "KeepMass",
    "KeepTypical",
    "Mask",
    "PenalizeRepeats",
    "PenalizeSeen",
    "Primitive",
    "Recent",
    "Scale",
    "ScaleByEntropy",
]

TokenIds = Sequence[int] | NDArray[np.int64]

GREEDY_BELOW = 1e-5  # a lower temperature keeps the best token and divides nothing


class Primitive:
    """One step of a lowered chain."""


class Edit(Primitive):
    """Changes the logits of a few tokens, without reading the whole row."""


class Cut(Primitive):
    """Drops tokens and leaves the other logits as they are."""


class Map(Primitive):
    """Changes every logit and preserves their order."""


@dataclass(frozen=True, kw_only=True)
class Draw(Primitive):
    """Draws a token, drops the others, and updates a number `m`. It ends a chain.

    `m` is `start` when the request is added.
    """

    start: float
    target: float
    rate: float


@dataclass(frozen=True, kw_only=True)
class HistoryEdit(Edit):
    """Reads the last `window` tokens of the prompt and output, or of the output only."""

    window: int | None = None
    output_only: bool = False


@dataclass(frozen=True, kw_only=True)
class PenalizeSeen(HistoryEdit):
    """Penalise each token that the history holds `c > 0` times.

    A positive logit is divided by `divisor` and any other multiplied. It then loses
    `once + c * per_use`.
    """

    divisor: float = 1.0
    per_use: float = 0.0
    once: float = 0.0


Breaker = tuple[TokenIds, Sequence[int]]


@dataclass(frozen=True)
class PenalizeRepeats(HistoryEdit):
    """Subtract `penalties[n]` from each token that would continue a repeat of `n` tokens.

    The repeat is the longest end of the history that also stands before an earlier use of the
    token. It counts as no longer than the last index of `penalties`, nor than the number of tokens
    after the breaker that starts last. A token that is a breaker by itself loses nothing, and
    `penalties[0]` is not used. A breaker is a pair: the tokens of which any one starts it, and the
    run of tokens that must follow.
    """

    penalties: Sequence[float]
    breakers: Sequence[Breaker] = ()


@dataclass(frozen=True)
class BanRepeats(HistoryEdit):
    """Drop each token that would continue a repeat of `length` tokens, unless none would live."""

    length: int


@dataclass(frozen=True)
class Bias(Edit):
    """Add `amounts[i]` to the logit of `tokens[i]`. No token may be listed twice."""

    tokens: TokenIds
    amounts: Sequence[float]


@dataclass(frozen=True)
class Ban(Edit):
    """Drop the last token of each phrase whose lead ends the history, unless none would live.

    With `until`, it acts only while the output has fewer tokens than that.
    """

    phrases: Sequence[Sequence[int]]
    until: int | None = None


@dataclass(frozen=True, kw_only=True)
class Floor(Cut):
    """Keep the best `min_keep` tokens, and those whose `ln p` is at least the lower of `cap` and

        offset + best * ln(max p) + entropy * H + deviation * std(x) + collision * ln(sum(p * p))

    Only the statistics with a weight are computed.
    """

    offset: float = 0.0
    best: float = 0.0
    entropy: float = 0.0
    deviation: float = 0.0
    collision: float = 0.0
    cap: float = math.inf
    min_keep: int = 1


@dataclass(frozen=True)
class KeepBest(Cut):
    """Keep the best `count` tokens."""

    count: int


@dataclass(frozen=True)
class KeepMass(Cut):
    """Keep the fewest best tokens whose probabilities reach `mass`, and at least `min_keep`."""

    mass: float
    min_keep: int = 1


@dataclass(frozen=True)
class KeepTypical(Cut):
    """As `KeepMass`, with the tokens ranked by how near `-ln p` lies to `H`."""

    mass: float
    min_keep: int = 1


@dataclass(frozen=True)
class KeepCurvature(Cut):
    """Keep the ranks that hold `share` of the absolute second differences of the sorted `p`.

    It keeps at least `min_keep`, and every token if the differences sum to `FLAT_CURVE` or less.
    """

    share: float
    min_keep: int = 1


FLAT_CURVE = 1e-6


@dataclass(frozen=True)
class KeepEntropy(Cut):
    """Of the best `count` tokens, renormalised, keep the ranks that hold `share` of the entropy.

    `count` is at most 128.
    """

    share: float
    count: int


@dataclass(frozen=True)
class Ceiling(Cut):
    """With chance `probability`, drop the tokens above the least likely one with `p >= threshold`.

    The `protected` tokens stay. Nothing is dropped if fewer than `min_keep` would be left.
    """

    probability: float
    threshold: float
    min_keep: int = 1
    protected: TokenIds = ()


@dataclass(frozen=True)
class Scale(Map):
    """Divide by `temperature`, which is positive."""

    temperature: float


@dataclass(frozen=True)
class ScaleByEntropy(Map):
    """Divide by `low + (high - low) * (H / ln N) ** exponent`; below 1e-5, keep the best token."""

    low: float
    high: float
    exponent: float = 1.0


@dataclass(frozen=True)
class Bend(Map):
    """Replace `x` by `x1 - square * g**2 - cube * g**3`, with `g = x1 - x`. Neither is negative."""

    square: float
    cube: float = 0.0


@dataclass(frozen=True, kw_only=True)
class DrawUnderSurprise(Draw):
    """Draw among the best token and those with `-log2 p <= m`.

    `m` then falls by `rate * (surprise - target)`, with the surprise in bits among those tokens.
    """


@dataclass(frozen=True, kw_only=True)
class DrawNearProbability(Draw):
    """Draw by the logits `-10 * d**2 / (1 + d)`, with `d = abs(p - aim) / 0.3`.

    `aim` is `2 * target - m`, held within 0 and 1. `m` then moves by `rate` towards the drawn `p`.
    """


NEAR_SHARPNESS, NEAR_WIDTH = 10.0, 0.3


class Follower(abc.ABC):
    """Follows one output on the host, and says which tokens may come next.

    A mask is `words` int32 words, of which bit `t % 32` of word `t // 32` allows token `t`.
    `words` never changes. An exception in any method, or an empty mask, ends that request with a
    warning.
    """

    words: int

    @abc.abstractmethod
    def follow(self, kept: int, tokens: list[int]) -> bool:
        """The output is now its first `kept` tokens and then `tokens`, which may be any integers.

        It is called at every step, changed or not. False means that the output has left the
        grammar, which a later call may take back.
        """

    @classmethod
    @abc.abstractmethod
    def fill(cls, followers: Sequence[Any], masks: NDArray[np.int32]) -> Mapping[int, Exception]:
        """Overwrite `masks[i]` for `followers[i]`, all of this class. Returns the faults by `i`."""

    def forced(self) -> list[int]:
        """Tokens that spell text which must come next, if any is known."""
        return []


@dataclass(frozen=True)
class Mask(Primitive):
    """Drop the tokens that a `Follower` does not allow, before all else in the chain.

    If that leaves none, `end_token` alone is live. `start` makes a follower of the empty output. It
    may refuse only at its first call, when a request is added. A chain has at most one mask.
    """

    start: Callable[[], Follower]
    end_token: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Recent:
    """What a `Call` knows of its rows' history, as int64 arrays beside the logits."""

    tokens: Any
    """`[rows, window]`: the last tokens of prompt and output, newest first, and then -1."""
    position: Any
    """`[rows, 1]`: the length of the output. It is negative while an engine reads the prompt."""


@dataclass(frozen=True)
class Call(Primitive):
    """Replace the logits by `function(xp, logits, history)`, for what no other primitive can say.

    `logits` is `[rows, vocab]` in at least float32, without NaN or `+inf`, and `history` is a
    `Recent` of at most 4,096 tokens. The arrays are NumPy's, torch's or MLX's. All have arithmetic,
    comparisons and forward slices, and `xp` has the rest:

        exp  log  where  minimum  maximum  clip  arange(size)  astype(x, "float32")
        max  argmax  sum  cumsum  largest(x, count)  take(x, indices)

    Those of the first line also take numbers. Those of the second work along the last axis, and
    keep it. A negative index counts from the end. The function must treat each row by itself, and
    read no value on the host. A dropped token stays dropped, NaN drops a token, and a row that it
    would empty stays as it was. It is left out, with a warning, for a row on which it raises.
    """

    function: Callable[[Any, Any, Recent], Any]
    window: int = 0


class Observer(abc.ABC):
    """Reads rows on the host, and may wait for the device."""

    @abc.abstractmethod
    def is_on(self) -> bool:
        """Asked at each step. While it is off, the step does nothing else for it."""

    @abc.abstractmethod
    def see(self, view: View) -> None:
        """Called once for a row in a step, however often the chain has this observer."""


@dataclass(frozen=True)
class Observe(Primitive):
    """Show `observer` the row as it stands here, and change nothing.

    After a `Draw` it sees the logits from which that draws. A `Mask` acts before all other steps,
    so only what precedes them all sees the row without it.
    """

    observer: Observer


# The steps that a backend runs.
ALL = (
    *(PenalizeSeen, PenalizeRepeats, BanRepeats, Bias, Ban),
    *(Floor, KeepBest, KeepMass, KeepTypical, KeepCurvature, KeepEntropy, Ceiling),
    *(Scale, ScaleByEntropy, Bend),
    *(DrawUnderSurprise, DrawNearProbability),
)
