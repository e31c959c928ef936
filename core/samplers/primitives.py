"""The operations that backends implement. A sampler is defined by the ones that it lowers to.

A token is *live* if its logit `x` is above `-inf`. `p` is the softmax over the `N` live tokens,
`H` its entropy, and `x1` the largest logit. Every cut keeps all the tokens that tie at its edge,
and no primitive empties a row or brings a dropped token back, but for a `Mask`'s end token. Numbers
are finite. Only the names in `__all__` are public.
"""

from __future__ import annotations

import abc
import enum
import functools
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from samplers import limits
from samplers.filter_tables import FilterTable

__all__ = [
    "Age",
    "Ban",
    "BanRepeats",
    "Bend",
    "Bias",
    "BiasPhrases",
    "Call",
    "Ceiling",
    "DrawNearProbability",
    "DrawUnderSurprise",
    "Floor",
    "Follower",
    "Force",
    "Gate",
    "KeepBest",
    "KeepCurvature",
    "KeepEntropy",
    "KeepMass",
    "KeepTypical",
    "Keyed",
    "Loop",
    "Mask",
    "PenalizeRepeats",
    "PenalizeSeen",
    "Primitive",
    "Ramp",
    "Recent",
    "Scale",
    "ScaleByEntropy",
]

GREEDY_BELOW = 1e-5  # a lower temperature keeps the best token and divides nothing
LARGEST_RAMP = 1e4  # of the change that a `Ramp` makes
LONGEST_WAIT = 3  # tokens for which a `Force` waits until a character is whole
_LONGEST_REPEAT = 1024


class Range(NamedTuple):
    """The values that a number may have, or the lengths that a list may have."""

    least: float = -math.inf
    most: float = math.inf


class Holds(enum.Enum):
    """What a field may hold. Backends trust it, so it is checked when a sampler lowers."""

    NUMBER = enum.auto()  # finite
    POSITIVE = enum.auto()
    NUMBER_OR_INF = enum.auto()
    INTEGER = enum.auto()
    INTEGER_OR_NONE = enum.auto()
    FLAG = enum.auto()
    FUNCTION = enum.auto()
    NUMBERS = enum.auto()
    IDS = enum.auto()
    DISTINCT_IDS = enum.auto()
    PHRASES = enum.auto()
    BREAKERS = enum.auto()
    SPLITS = enum.auto()
    TABLE = enum.auto()


TokenIds = Sequence[int] | NDArray[np.int64]
Breaker = tuple[TokenIds, Sequence[int]]

_Number = Annotated[float, Holds.NUMBER]
_NonNegative = Annotated[float, Holds.NUMBER, Range(0)]
_Positive = Annotated[float, Holds.POSITIVE]
_Flag = Annotated[bool, Holds.FLAG]
_Phrases = Annotated[Sequence[Sequence[int]], Holds.PHRASES]
_Count = Annotated[int, Holds.INTEGER, Range(0, limits.INTEGER)]
_CountOrNone = Annotated[int | None, Holds.INTEGER, Range(0, limits.INTEGER)]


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

    start: _NonNegative
    target: _NonNegative
    rate: _NonNegative


@dataclass(frozen=True, kw_only=True)
class HistoryEdit(Edit):
    """Reads the last `window` tokens of the prompt and output, or of the output only.

    With `prompt_only`, earlier uses of a token count only if they lie in the prompt. A repeat to
    be continued is still the end of the whole history.
    """

    window: _CountOrNone = None
    output_only: _Flag = False
    prompt_only: _Flag = False


@dataclass(frozen=True, kw_only=True)
class PenalizeSeen(HistoryEdit):
    """Penalise each token that the history holds `c > 0` times.

    A positive logit is divided by `divisor` and any other multiplied. It then loses
    `once + c * per_use`. The `protected` tokens stay as they are.
    """

    divisor: _Positive = 1.0
    per_use: _Number = 0.0
    once: _Number = 0.0
    protected: Annotated[TokenIds, Holds.IDS] = ()


@dataclass(frozen=True)
class PenalizeRepeats(HistoryEdit):
    """Subtract `penalties[n]` from each token that would continue a repeat of `n` tokens.

    The repeat is the longest end of the history that also stands before an earlier use of the
    token. It counts as no longer than the last index of `penalties`, nor than the number of tokens
    after the breaker that starts last. A token that is a breaker by itself loses nothing, and
    `penalties[0]` is not used. A breaker is a pair: the tokens of which any one starts it, and the
    run of tokens that must follow.
    """

    penalties: Annotated[Sequence[float], Holds.NUMBERS, Range(1, limits.SEQUENCE + 1)]
    breakers: Annotated[Sequence[Breaker], Holds.BREAKERS] = ()


@dataclass(frozen=True)
class BanRepeats(HistoryEdit):
    """Drop each token that would continue a repeat of `length` tokens, unless none would live.

    The `protected` tokens stay.
    """

    length: Annotated[int, Holds.INTEGER, Range(0, _LONGEST_REPEAT)]
    protected: Annotated[TokenIds, Holds.IDS] = ()


@dataclass(frozen=True)
class Bias(Edit):
    """Add `amounts[i]` to the logit of `tokens[i]`. No token may be listed twice."""

    tokens: Annotated[TokenIds, Holds.DISTINCT_IDS]
    amounts: Annotated[Sequence[float], Holds.NUMBERS]


@dataclass(frozen=True)
class Ban(Edit):
    """Drop the last token of each phrase whose lead ends the history, unless none would live.

    With `until`, it acts only while the output has fewer tokens than that.
    """

    phrases: _Phrases
    until: _CountOrNone = None


@dataclass(frozen=True)
class BiasPhrases(Edit):
    """Add `amounts[i]` to the last token of `phrases[i]`, if the rest of it ends the history."""

    phrases: _Phrases
    amounts: Annotated[Sequence[float], Holds.NUMBERS]


@dataclass(frozen=True)
class Filter(Edit):
    """Drop the tokens that `table` chooses for the end of the output, unless none would live.

    With a `penalty` they lose that much instead. `chooses_rest` adds the ids past the table's bits.
    """

    table: Annotated[FilterTable, Holds.TABLE]
    penalty: _NonNegative = 0.0
    chooses_rest: _Flag = False
    output_only = True


class Test(Primitive):
    """Holds or does not, by a row's tokens alone. A `Condition` lowers to tests."""


@dataclass(frozen=True, kw_only=True)
class Age(Test):
    """Hold while the last marker in the history is one of `opens`, and its age is in a range.

    The age is the number of tokens after it, and must be at least `least` and under `below`. Of
    two markers that end together the longer counts, and of equal ones that in `closes`. With no
    `opens`, the age is the length of the output.
    """

    opens: _Phrases = ()
    closes: _Phrases = ()
    least: _Count = 0
    below: _CountOrNone = None


@dataclass(frozen=True)
class Loop(Test):
    """Hold if the last `max(p * repeats, min_span)` output tokens have a period `p` in range."""

    min_period: Annotated[int, Holds.INTEGER, Range(1, limits.PERIOD)]
    max_period: Annotated[int, Holds.INTEGER, Range(1, limits.PERIOD)]
    repeats: Annotated[int, Holds.INTEGER, Range(2, limits.INTEGER)]
    min_span: _Count = 0

    @property
    def span(self) -> int:
        """The most tokens that it reads."""
        return min(max(self.max_period * self.repeats, self.min_span), limits.INTEGER)


@dataclass(frozen=True)
class Gate(Primitive):
    """Run `then` if all the tests hold, and else `otherwise`. Neither has a `Mask` or a `Draw`."""

    tests: Sequence[Primitive]
    then: Sequence[Primitive]
    otherwise: Sequence[Primitive] = ()


class Splits(NamedTuple):
    """The tokens that end within a UTF-8 character, in order, and how many bytes each lacks.

    For a token that only continues a character, the count is minus its own length.
    """

    tokens: Any = ()
    lacking: Any = ()


NO_SPLITS = Splits()


@dataclass(frozen=True)
class Force(Primitive):
    """Leave only the next of `tokens`, right after any `Mask`, and skip all the other steps.

    With `j` the most of its first tokens, but not all, that end the output, the next is number `j`.
    It acts if that token is live, and its `Gate` led to it at this step or one of the `j` before.
    With `is_choice` it leaves any of the tokens, and `j` is 0. While `j` is 0 and the output ends
    within a character it waits, unless its `Gate` also led to it `LONGEST_WAIT` steps ago.
    """

    tokens: Annotated[TokenIds, Holds.IDS, Range(1, limits.FORCED)]
    is_choice: _Flag = False
    splits: Annotated[Splits, Holds.SPLITS] = NO_SPLITS
    # A program has its `Force` steps first, each with the tests of the `Gate` that it stood in.
    tests: Sequence[Primitive] = ()
    negated: _Flag = False


@dataclass(frozen=True)
class Ramp(Edit):
    """Add `amount * (n / unit) ** power + abs(x) * expm1(growth * n)` to some logits `x`.

    `n` is the age by `since`, less `origin`. It acts if `since` holds and `n` is not negative. The
    change is held within `LARGEST_RAMP`.
    """

    tokens: Annotated[TokenIds, Holds.DISTINCT_IDS]
    amount: _Number = 0.0
    unit: _Positive = 1.0
    power: _NonNegative = 1.0
    growth: _Number = 0.0
    origin: _Number = 0.0
    since: Age = Age()

    @property
    def tests(self) -> Sequence[Primitive]:
        """`since`, in the form in which a `Gate` has its tests."""
        return (self.since,)


@dataclass(frozen=True, kw_only=True)
class Floor(Cut):
    """Keep the best `min_keep` tokens, and those whose `ln p` is at least the lower of `cap` and

        offset + best * ln(max p) + entropy * H + deviation * std(x) + collision * ln(sum(p * p))

    Only the statistics with a weight are computed.
    """

    offset: _Number = 0.0
    best: _Number = 0.0
    entropy: _Number = 0.0
    deviation: _Number = 0.0
    collision: _Number = 0.0
    cap: Annotated[float, Holds.NUMBER_OR_INF] = math.inf
    min_keep: _Count = 1


@dataclass(frozen=True)
class KeepBest(Cut):
    """Keep the best `count` tokens."""

    count: Annotated[int, Holds.INTEGER, Range(1, limits.INTEGER)]


@dataclass(frozen=True)
class KeepMass(Cut):
    """Keep the fewest best tokens whose probabilities reach `mass`, and at least `min_keep`."""

    mass: _NonNegative
    min_keep: _Count = 1


@dataclass(frozen=True)
class KeepTypical(Cut):
    """As `KeepMass`, with the tokens ranked by how near `-ln p` lies to `H`."""

    mass: _NonNegative
    min_keep: _Count = 1


@dataclass(frozen=True)
class KeepCurvature(Cut):
    """Keep the ranks that hold `share` of the absolute second differences of the sorted `p`.

    It keeps at least `min_keep`, and every token if the differences sum to `FLAT_CURVE` or less.
    """

    share: _NonNegative
    min_keep: _Count = 1


FLAT_CURVE = 1e-6


@dataclass(frozen=True)
class KeepEntropy(Cut):
    """Of the best `count` tokens, renormalised, keep the ranks that hold `share` of the entropy.

    `count` is at most 128.
    """

    share: _NonNegative
    count: Annotated[int, Holds.INTEGER, Range(1, limits.RANKED)]


@dataclass(frozen=True)
class Ceiling(Cut):
    """With chance `probability`, drop the tokens above the least likely one with `p >= threshold`.

    The `protected` tokens stay. Nothing is dropped if fewer than `min_keep` would be left.
    """

    probability: _NonNegative
    threshold: _NonNegative
    min_keep: _Count = 1
    protected: Annotated[TokenIds, Holds.IDS] = ()


@dataclass(frozen=True)
class Scale(Map):
    """Divide by `temperature`, which is positive."""

    temperature: _Positive


@dataclass(frozen=True)
class ScaleByEntropy(Map):
    """Divide by `low + (high - low) * (H / ln N) ** exponent`; below 1e-5, keep the best token."""

    low: _NonNegative
    high: _NonNegative
    exponent: _NonNegative = 1.0


@dataclass(frozen=True)
class Bend(Map):
    """Replace `x` by `x1 - square * g**2 - cube * g**3`, with `g = x1 - x`. Neither is negative."""

    square: _NonNegative
    cube: _NonNegative = 0.0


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


@dataclass(frozen=True)
class Keyed(Primitive):
    """Draw a token with numbers made from a secret, and drop the others. It ends a chain.

    The token with the largest `x - ln(-ln u)` stays. `u` is a hash of the secret, the token and the
    context, which is the last `length` output tokens. The row is left as it is if one of the last
    `window` output tokens had the same context, or if the chain is greedy.

    `read_secret` returns an integer below `2**64`. It is called when a request is added.
    """

    read_secret: Annotated[Callable[[], int], Holds.FUNCTION]
    length: Annotated[int, Holds.INTEGER, Range(1, limits.KEYED_CONTEXT)]
    window: _Count
    secret: int = field(default=0, repr=False)  # filled in when the chain is compiled

    output_only = True

    def with_secret(self) -> Keyed:
        """Return the step with its secret filled in."""
        return Keyed(self.read_secret, self.length, self.window, self.read_secret())

    def __reduce_ex__(self, protocol: Any) -> Any:
        blank = Keyed(self.read_secret, self.length, self.window)  # no pickle may have the secret
        return (Keyed.with_secret, (blank,)) if self.secret else super().__reduce_ex__(protocol)


class Follower(abc.ABC):
    """Follows one output on the host, and says which tokens may come next.

    A mask is `words` int32 words, of which bit `t % 32` of word `t // 32` allows token `t`.
    `words` never changes. An exception in any method, or an empty mask, ends that request with a
    warning.
    """

    words: int

    @abc.abstractmethod
    def follow(self, kept: int, tokens: list[int]) -> bool:
        """Keep the output's first `kept` tokens and append `tokens`, which may be any integers.

        It is called at every step, changed or not. False means that the output has left the
        grammar, which a later call may take back.
        """

    @classmethod
    @abc.abstractmethod
    def fill(cls, followers: Sequence[Any], masks: NDArray[np.int32]) -> Mapping[int, Exception]:
        """Overwrite `masks[i]` for `followers[i]`, all of this class. Returns the faults by `i`."""

    def forced(self) -> list[int]:
        """Return tokens that spell text which must come next, if any is known."""
        return []


@dataclass(frozen=True)
class Mask(Primitive):
    """Drop the tokens that a `Follower` does not allow, before all else in the chain.

    If that leaves none, `end_token` alone is live. `start` makes a follower of the empty output. It
    may refuse only at its first call, when a request is added. A chain has at most one mask.
    """

    start: Annotated[Callable[[], Follower], Holds.FUNCTION]
    end_token: _Count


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
    `Recent`. `window` is at most 4,096, or None for as many columns as the longest row needs. The
    arrays are NumPy's, torch's or MLX's. All have arithmetic, comparisons and forward slices, and
    `xp` has the rest:

        exp  log  sqrt  abs  where  minimum  maximum  clip  arange(size)  astype(x, "float32")
        max  argmax  sum  mean  cumsum  softmax  sort  largest(x, count)  take(x, indices)

    Those of the first line also take numbers. Those of the second work along the last axis, and
    keep it. A negative index counts from the end. The function must treat each row by itself, and
    read no value on the host. A dropped token stays dropped, NaN drops a token, and a row that it
    would empty stays as it was. It is left out, with a warning, for a row on which it raises.

    `xp.uniform(size)` gives `[rows, size]` random numbers between 0 and 1. They depend only on the
    row's seed and position, the `Call`'s place among the chain's, and how often it has asked.
    """

    function: Annotated[Callable[[Any, Any, Recent], Any], Holds.FUNCTION]
    window: Annotated[int | None, Holds.INTEGER_OR_NONE, Range(0, limits.CALL_WINDOW)] = 0
    earlier_calls: int = field(default=0, repr=False)  # filled in when the chain is compiled


class Snapshots(NamedTuple):
    """One row at several points of its chain, on its device: at least float32, no NaN or `+inf`."""

    values: Any  # the row as it came, and then at each point
    are_masked: tuple[bool, ...]  # for each point: whether the chain's grammar has acted
    drawn: Any  # one token: that which `Batch.draw` gives. An engine may draw another
    are_forced: tuple[bool, ...]  # for each point: whether a `Force` before it acts


class View(Protocol):
    """One row in one step, as an `Observer` sees it. Nothing is computed until it is asked for."""

    request: Any
    """It has the request's `name`, `chain` and `vocabulary`, and is the same at every step."""
    xp: Any
    position: int
    drafts: int

    def tokens(self) -> tuple[list[int], list[int]]:
        """Return the prompt and the output, drafts included."""

    def holds(self, tests: Sequence[Primitive]) -> bool:
        """Return whether all the tests hold for the row."""

    def logits(self, points: Sequence[int]) -> Snapshots:
        """Return the row at some of the places where the observer stands, which count from 0."""


class Observer(abc.ABC):
    """Reads rows on the host, and may wait for the device."""

    @abc.abstractmethod
    def is_on(self) -> bool:
        """Return whether to show it this step. If not, the step does nothing else for it."""

    @abc.abstractmethod
    def see(self, view: View) -> None:
        """Read a row, once in a step, however often the chain has this observer."""


@dataclass(frozen=True)
class Observe(Primitive):
    """Show `observer` the row as it stands here, and change nothing.

    After a `Draw` it sees the logits from which that draws. A `Mask` acts before all other steps,
    so only what precedes them all sees the row without it.
    """

    observer: Observer


class Domain(NamedTuple):
    """What one field of a primitive may hold."""

    holds: Holds
    range: Range = Range()


@functools.cache
def domains(primitive: Any) -> dict[str, Domain]:
    """Return the domain of each field that has one, by the field's name."""
    hints = typing.get_type_hints(primitive, include_extras=True).items()
    return {
        name: Domain(*typing.get_args(hint)[1:])
        for name, hint in hints
        if typing.get_origin(hint) is Annotated
    }
