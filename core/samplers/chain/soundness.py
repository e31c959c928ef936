"""Checks the primitives that a sampler lowers to, so that a plugin's mistake reaches no kernel."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numpy as np

from samplers import limits
from samplers.errors import SamplerError, quote
from samplers.filter_tables import FilterTable
from samplers.opcodes import KINDS
from samplers.primitives import (
    Age,
    Bias,
    BiasPhrases,
    Call,
    Domain,
    Draw,
    Force,
    Gate,
    Holds,
    Keyed,
    Loop,
    Mask,
    Observe,
    Ramp,
    domains,
)
from samplers.walking import flattened

_TESTS = {Age, Loop}
_PRIMITIVES = {*KINDS, Mask, Observe, Call} - _TESTS


class _Test(NamedTuple):
    wording: str
    passes: Callable[[Any], Any]


def check(lowered: Any, is_condition: bool = False) -> None:
    """Refuse a result of `Sampler.lower` that could harm a batch."""
    kinds, what = (_TESTS, "tests") if is_condition else (_PRIMITIVES, "primitives")
    if not isinstance(lowered, list) or not all(type(step) in kinds for step in lowered):
        raise SamplerError(f"lower must return a list of {what}; got {quote(lowered)}.")
    for step in lowered:
        if isinstance(step, Gate | Force | Ramp):
            _check_inside(step)
        for name, domain in domains(step.__class__).items():
            value, test = getattr(step, name), _test_for(domain)
            is_default = value is step.__dataclass_fields__[name].default
            if not is_default and not _passes(test, value):
                raise SamplerError(
                    f"{type(step).__name__}.{name} must be {test.wording}; got {quote(value)}."
                )
        if isinstance(step, Bias) and len(step.tokens) != len(step.amounts):
            raise SamplerError("Bias.amounts must have a number for each of its tokens.")
        if isinstance(step, BiasPhrases) and len(step.phrases) != len(step.amounts):
            raise SamplerError("BiasPhrases.amounts must have a number for each of its phrases.")


def _check_inside(step: Gate | Force | Ramp) -> None:
    check(list(step.tests), is_condition=True)
    if isinstance(step, Force) and (step.tests or step.negated):
        raise SamplerError("Force.tests must be left empty. Put the Force in a Gate.")
    if isinstance(step, Ramp) and type(step.since) is not Age:
        raise SamplerError(f"Ramp.since must be an Age; got {quote(step.since)}.")
    if isinstance(step, Gate):
        check(inner := [*step.then, *step.otherwise])
        deeper = flattened(one for one in inner if isinstance(one, Gate))
        if any(isinstance(one, Mask | Observe | Draw | Keyed) for one in inner) or Force in map(
            type, deeper
        ):
            raise SamplerError(
                "Gate.then must hold no Mask, Observe, Draw or Keyed, nor a Gate with a Force, "
                "and nor must Gate.otherwise."
            )


def _passes(test: _Test, value: Any) -> bool:
    try:
        return bool(test.passes(value))
    except (AttributeError, TypeError, ValueError, OverflowError):
        return False


@functools.cache
def _test_for(domain: Domain) -> _Test:
    least, most = domain.range

    def is_integer(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and least <= int(value) <= most

    return {
        Holds.NUMBER: _Test(
            "a finite number" + f" of at least {least}" * (least > -math.inf),
            lambda value: math.isfinite(value) and value >= least,
        ),
        Holds.POSITIVE: _Test("a finite number above 0", lambda value: 0 < value < math.inf),
        Holds.NUMBER_OR_INF: _Test("a finite number or inf", lambda value: value > -math.inf),
        Holds.INTEGER: _Test(f"an integer from {least} to {most}", is_integer),
        Holds.INTEGER_OR_NONE: _Test(
            f"an integer from {least} to {most}, or None",
            lambda value: value is None or is_integer(value),
        ),
        Holds.FLAG: _Test("True or False", lambda value: isinstance(value, bool | np.bool_)),
        Holds.FUNCTION: _Test("a function", callable),
        Holds.NUMBERS: _Test(
            f"a list of {f'{least} to {most} ' * (most < math.inf)}finite numbers",
            lambda values: least <= len(values) <= most and _are_finite(values),
        ),
        Holds.IDS: _Test(
            f"a list of {f'{least} to {most} ' * (most < math.inf)}token ids",
            lambda tokens: _are_ids(tokens) and least <= len(tokens) <= most,
        ),
        Holds.SPLITS: _Test(
            "token ids in order, with a count for each",
            lambda pair: _are_ids(pair.tokens) and len(pair.tokens) == len(pair.lacking),
        ),
        Holds.TABLE: _Test("a FilterTable", lambda table: isinstance(table, FilterTable)),
        Holds.DISTINCT_IDS: _Test(
            "a list of token ids, none of them twice",
            lambda tokens: _are_ids(tokens) and len(np.unique(tokens)) == len(tokens),
        ),
        Holds.PHRASES: _Test(
            f"a list of lists of 1 to {limits.SEQUENCE} token ids",
            _are_phrases,
        ),
        Holds.BREAKERS: _Test("a list of pairs of lists of token ids", _are_breakers),
    }[domain.holds]


def _are_ids(tokens: Any) -> bool:
    ids = np.asarray(tokens)
    if ids.ndim != 1 or not ids.size:
        return ids.ndim == 1
    return ids.dtype.kind in "iu" and ids.min() >= 0 and ids.max() <= limits.INTEGER


def _are_runs(runs: Any) -> bool:
    return _are_ids(list(itertools.chain.from_iterable(runs))) and isinstance(runs, Sized)


def _are_phrases(runs: Any) -> bool:
    if isinstance(runs, np.ndarray) and runs.ndim == 2:
        return 0 < runs.shape[1] <= limits.SEQUENCE and _are_ids(runs.ravel())
    return _are_runs(runs) and all(0 < len(run) <= limits.SEQUENCE for run in runs)


def _are_breakers(breakers: Any) -> bool:
    firsts = {id(first): first for first, _ in breakers}.values()  # many share one
    rests = [rest for _, rest in breakers]
    return isinstance(breakers, Sized) and all(map(_are_ids, firsts)) and _are_runs(rests)


def _are_finite(values: Any) -> bool:
    return np.ndim(values) == 1 and bool(np.isfinite(values).all())
