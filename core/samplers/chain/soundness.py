"""What a primitive's fields may hold. Backends trust them, so a plugin's mistake must stop here."""

from __future__ import annotations

import dataclasses
import itertools
import math
import numbers
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numpy as np

from samplers import limits
from samplers import primitives as p
from samplers.errors import SamplerError, quote


class _Rule(NamedTuple):
    wording: str
    holds: Callable[[Any], Any]


def check(lowered: Any) -> None:
    """Refuses a result of `Sampler.lower` that could harm a batch."""
    kinds = (*p.ALL, p.Mask, p.Observe, p.Call)
    if not isinstance(lowered, list) or not all(type(step) in kinds for step in lowered):
        raise SamplerError(f"lower must return a list of primitives; got {quote(lowered)}.")
    for step in lowered:
        for field in dataclasses.fields(step):
            rule = _BY_FIELD.get((type(step), field.name)) or _BY_TYPE.get(str(field.type))
            value = getattr(step, field.name)
            if rule and value is not field.default and not _holds(rule, value):
                raise SamplerError(
                    f"{type(step).__name__}.{field.name} must be {rule.wording}; "
                    f"got {quote(value)}."
                )
        if isinstance(step, p.Bias) and len(step.tokens) != len(step.amounts):
            raise SamplerError("Bias.amounts must have a number for each of its tokens.")


def _holds(rule: _Rule, value: Any) -> bool:
    try:
        return bool(rule.holds(value))
    except (TypeError, ValueError, OverflowError):
        return False


def _integer(least: int, most: int = limits.INTEGER) -> _Rule:
    return _Rule(
        f"an integer from {least} to {most}",
        lambda value: isinstance(value, numbers.Integral) and least <= int(value) <= most,
    )


def _are_ids(tokens: Any) -> bool:
    ids = np.asarray(tokens)
    if ids.ndim != 1 or not ids.size:
        return ids.ndim == 1
    return ids.dtype.kind in "iu" and ids.min() >= 0 and ids.max() <= limits.INTEGER


def _are_runs(runs: Any) -> bool:
    return _are_ids(list(itertools.chain.from_iterable(runs))) and isinstance(runs, Sized)


def _are_breakers(breakers: Any) -> bool:
    firsts = {id(first): first for first, _ in breakers}.values()  # many share one
    rests = [rest for _, rest in breakers]
    return isinstance(breakers, Sized) and all(map(_are_ids, firsts)) and _are_runs(rests)


def _are_finite(values: Any) -> bool:
    return np.ndim(values) == 1 and bool(np.isfinite(values).all())


_SIGNED = _Rule("a finite number", math.isfinite)
_POSITIVE = _Rule("a finite number above 0", lambda value: 0 < value < math.inf)
_FUNCTION = _Rule("a function", callable)

_BY_TYPE = {
    "float": _Rule("a finite number of at least 0", lambda value: 0 <= value < math.inf),
    "int": _integer(0),
    "int | None": _integer(0),
    "bool": _Rule("True or False", lambda value: isinstance(value, bool | np.bool_)),
    "TokenIds": _Rule("a list of token ids", _are_ids),
}
_BY_FIELD: dict[tuple[type, str], _Rule] = {
    (p.PenalizeSeen, "divisor"): _POSITIVE,
    (p.PenalizeSeen, "per_use"): _SIGNED,
    (p.PenalizeSeen, "once"): _SIGNED,
    (p.PenalizeRepeats, "penalties"): _Rule(
        f"a list of 1 to {limits.SEQUENCE + 1} finite numbers",
        lambda values: 0 < len(values) <= limits.SEQUENCE + 1 and _are_finite(values),
    ),
    (p.PenalizeRepeats, "breakers"): _Rule("a list of pairs of lists of token ids", _are_breakers),
    (p.Bias, "tokens"): _Rule(
        "a list of token ids, none of them twice",
        lambda tokens: _are_ids(tokens) and len(np.unique(tokens)) == len(tokens),
    ),
    (p.Bias, "amounts"): _Rule("a list of finite numbers", _are_finite),
    (p.Ban, "phrases"): _Rule(
        f"a list of lists of 1 to {limits.SEQUENCE} token ids",
        lambda runs: _are_runs(runs) and all(0 < len(run) <= limits.SEQUENCE for run in runs),
    ),
    **{
        (p.Floor, name): _SIGNED for name in ("offset", "best", "entropy", "deviation", "collision")
    },
    (p.Floor, "cap"): _Rule("a finite number or inf", lambda value: value > -math.inf),
    (p.KeepBest, "count"): _integer(1),
    (p.KeepEntropy, "count"): _integer(1, limits.RANKED),
    (p.Scale, "temperature"): _POSITIVE,
    (p.Mask, "start"): _FUNCTION,
    (p.Call, "function"): _FUNCTION,
    (p.Call, "window"): _integer(0, limits.CALL_WINDOW),
}
