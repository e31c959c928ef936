"""A program as flat arrays, for kernels to interpret."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplers import primitives, walking
from samplers.arrays import NUMPY
from samplers.backends.token_sets import sorted_set, tabulate
from samplers.filter_tables import PackedLists
from samplers.opcodes import KINDS
from samplers.primitives import Holds, domains

UNBOUNDED = 2**62  # stands for None

# What a step needs of a row, each with those before it: the best value, the total weight, the mean.
# They are NumPy integers because numba compiles a function anew for each Python constant.
_NEEDS: Any = np.arange(3)
TOP, TOTAL, MEAN = _NEEDS

_SCALARS = {
    **dict.fromkeys([Holds.NUMBER, Holds.POSITIVE, Holds.NUMBER_OR_INF], "f8"),
    **dict.fromkeys([Holds.INTEGER, Holds.FLAG], "i8"),
}
_FIELDS: dict[Any, dict[str, str]] = {
    kind: {name: _SCALARS[c.holds] for name, c in domains(kind).items() if c.holds in _SCALARS}
    for kind in KINDS
}

# One record serves every kind: it has each primitive's numbers under their own names. A step's
# lists of ids lie at `ids[lists:]`, led by their bounds, and its floats at `floats[first:last]`.
# Its tests follow it, and if those of a gate fail, so many records are skipped as `skip` says.
# `occurrence` numbers a `Ceiling`'s random stream, or an `Age`'s set of markers.
# A `Filter`'s tables are large and shared, so its record has only their addresses.
STEP = np.dtype(
    [(name, "i8") for name in ("kind", "needs", "occurrence", "lists", "first", "last")]
    + [(name, "i8") for name in ("test_count", "skip", "open_count", "table", "spellings")]
    + [("secret", "i8")]
    + list({name: dtype for fields in _FIELDS.values() for name, dtype in fields.items()}.items())
)

# The lists of a `PenalizeRepeats`: the one-token breakers; the length of the longest rest; for each
# longer breaker its second token (sorted) and the number of the list that has its first tokens;
# each one's rest; those lists of first tokens.
SINGLES, LONGEST_REST, SECOND_TOKENS, FIRST_SETS, RESTS = range(5)
TEXT, SPLIT_TOKENS, LACKING = range(3)  # the lists of a `Force`

_JUMP = primitives.Gate(
    (), ()
)  # negated, it always skips: from the end of one branch past the other


class Code(NamedTuple):
    steps: NDArray[np.void]
    ids: NDArray[np.int64]
    floats: NDArray[np.float64]


def encode(
    steps: Sequence[Any],
    earlier_ceilings: int,
    address_of: Callable[[PackedLists], int] = lambda lists: NUMPY.address(lists.packed),
) -> Code:
    """Return a record for each step, with the ids and floats of their lists end to end."""
    laid_out = list(_laid_out(steps, earlier_ceilings))
    records = np.zeros(len(laid_out), STEP)
    ids: list[Any] = [np.zeros(0, np.int64)]
    floats: list[float] = []
    markers: dict[Any, int] = {}
    for record, (step, fields) in zip(records, laid_out, strict=True):
        for name in _FIELDS[type(step)]:
            value = getattr(step, name)
            record[name] = UNBOUNDED if value is None else value
        for name, value in fields.items():
            record[name] = value
        record["kind"], record["needs"] = KINDS[type(step)], _needs_of(step)
        record["lists"], record["first"] = sum(map(len, ids)), len(floats)
        lists, numbers = _lists_of(step)
        if isinstance(step, primitives.Age):
            key = len(step.opens), *map(tuple, lists)
            record["open_count"] = len(step.opens)
            record["occurrence"] = markers.setdefault(key, len(markers))
        if isinstance(step, primitives.Filter):
            record["table"] = address_of(step.table)
            record["spellings"] = address_of(step.table.spellings) if step.table.spellings else 0
        if isinstance(step, primitives.Keyed):
            record["secret"] = np.uint64(step.secret).view(np.int64)
        ids += _with_bounds(lists)
        floats.extend(numbers)
        record["last"] = len(floats)
    return Code(records, np.concatenate(ids, dtype=np.int64), np.array(floats, np.float64))


def _laid_out(steps: Sequence[Any], ceilings: int) -> Iterator[tuple[Any, dict[str, int]]]:
    """Yield the steps in the order of their records, each with the fields that its place gives."""
    for step in steps:
        tests, then, otherwise = getattr(step, "tests", ()), [], []
        if isinstance(step, primitives.Gate):
            then, otherwise = (
                list(_laid_out(one, ceilings)) for one in (step.then, step.otherwise)
            )
            then += [(_JUMP, {"negated": 1, "skip": len(otherwise)})] if otherwise else []
        yield step, {"occurrence": ceilings, "test_count": len(tests), "skip": len(then)}
        yield from ((test, {}) for test in tests)
        yield from then + otherwise
        ceilings += walking.count_ceilings([step])


def _with_bounds(lists: Any) -> list[Any]:
    """Return the bounds of some lists and then the lists, as parts to be joined."""
    if isinstance(lists, np.ndarray) and lists.ndim == 2:
        return [len(lists) + 1 + lists.shape[1] * np.arange(len(lists) + 1), lists.ravel()]
    return [np.cumsum([len(lists) + 1, *map(len, lists)]), *filter(len, lists)]


def _needs_of(step: primitives.Primitive) -> int:
    match step:
        case primitives.Floor():
            weighs = step.best != 1 or step.collision or step.cap < math.inf
            return MEAN if step.entropy else TOTAL if weighs else TOP
        case primitives.KeepTypical() | primitives.ScaleByEntropy():
            return MEAN
        case primitives.KeepMass() | primitives.KeepCurvature() | primitives.Ceiling():
            return TOTAL
    return TOTAL if isinstance(step, primitives.Draw) else TOP


def _lists_of(step: primitives.Primitive) -> tuple[Any, Any]:
    match step:
        case primitives.PenalizeRepeats():
            (singles, *sets), longer = tabulate(step.breakers)
            second_tokens = [rest[0] for _, rest in longer]
            first_sets = [RESTS + len(longer) + number - 1 for number, _ in longer]
            rests = [rest for _, rest in longer]
            longest = [max(map(len, rests), default=0)]
            return [singles, longest, second_tokens, first_sets, *rests, *sets], step.penalties
        case primitives.Bias():
            return [step.tokens], step.amounts
        case primitives.Ban():
            return step.phrases, ()
        case primitives.BiasPhrases():  # those that end alike lie together
            pairs = sorted(zip(step.phrases, step.amounts, strict=True), key=lambda one: one[0][-1])
            return [phrase for phrase, _ in pairs], [amount for _, amount in pairs]
        case primitives.Ramp():
            return [step.tokens], ()
        case primitives.Age():
            return [*step.opens, *step.closes], ()
        case primitives.Force():
            return [step.tokens, *step.splits], ()
        case primitives.Ceiling() | primitives.PenalizeSeen() | primitives.BanRepeats():
            return [sorted_set(step.protected)], ()
    return [], ()
