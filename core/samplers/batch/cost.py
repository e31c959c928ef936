"""Estimates what a chain can cost, so that a server can refuse one that would stall the others.

The unit is a *point*: the time of one row of `top_p(0.95)` on the `cpu` backend, with 152k tokens.
Each price is for the worst logits and the worst history of 128k tokens that a request can bring
about, so a usual step costs far less. `ci/bench fairness` checks the prices against a clock.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from samplers import limits, walking
from samplers import primitives as p
from samplers.backends.program import list_entries_of, reach_of
from samplers.chain import Sampler
from samplers.filter_tables import StandInTable
from samplers.vocabulary import StandInVocabulary

_HISTORY = 128 * 1024
_ROW, _STAGE, _MIN_KEEP = 2, 4, 6
_FEW, _NARROW_CURVATURE = 1024, 20
_STEPS: dict[type, float] = {
    p.Bias: 0.1,
    p.Ban: 2,
    p.BiasPhrases: 0.1,
    p.Ramp: 0.1,
    p.Filter: 2,
    p.Force: 1,
    p.PenalizeSeen: 2,
    p.BanRepeats: 2,
    p.Floor: 1.5,
    p.KeepBest: 5,
    p.KeepMass: 4,
    p.KeepTypical: 5,
    p.KeepCurvature: 54,
    p.KeepEntropy: 6,
    p.Ceiling: 4,
    p.ScaleByEntropy: 2,
    p.Bend: 1,
    p.DrawUnderSurprise: 8,
    p.DrawNearProbability: 8,
    p.Keyed: 8,
    p.Mask: 2,
    p.Call: 20,  # a guess, since the function is a plugin's
}
_WHOLE_HISTORY: dict[type, float] = {p.PenalizeSeen: 9, p.PenalizeRepeats: 18, p.BanRepeats: 12}
_EVERY_SEEN_TOKEN = 7  # `no_repeat_ngram(1)` bans as many tokens as the history has
_LIST_ENTRY: dict[type, float] = {p.PenalizeRepeats: 1e-3, p.Ban: 5e-4, p.BiasPhrases: 5e-4}
_OTHER_LIST_ENTRY = 1e-4
_LOOP_CELL, _MARKER_TOKEN = 1e-5, 0.25
_TEXT_KEYS = 12  # the keys that match at once can name a few times the whole vocabulary

# Preparing a chain happens once, so ten times as long counts for a point. These are microseconds.
_MICROSECONDS_PER_POINT = 450
_SAMPLER, _CHARACTER, _END_TOKEN = 100, 0.15, 0.4
_SYNTAX = {",": 2, ":": 11, "[": 6}
_ENCODING, _ENCODED_BYTE = 10, 0.6
_STRING = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_COMMON_TEXT = re.compile("[a-z ]+")  # such text is in many tokens


class Cost(NamedTuple):
    """What a chain can cost, in points."""

    step: float
    preparation: float
    costliest: str  # the name of the sampler that adds most to the larger of the two

    @property
    def points(self) -> float:
        """Return the figure that a server compares with its `max_cost`."""
        return max(self.step, self.preparation)


def estimate(samplers: Iterable[Sampler], end_tokens: Iterable[int] = ()) -> Cost:
    """Return the cost of these samplers as a chain. It needs no tokenizer, and is quick."""
    meter, lowered = _Meter({0, *end_tokens}), list[p.Primitive]()
    steps, preparations = collections.defaultdict[str, float](float), dict[str, float]()
    preparations["the list of end tokens"], is_narrow = _END_TOKEN * len(meter.end_tokens), False
    for sampler in samplers:
        name, meter.microseconds = sampler.text_name, _reading_time(str(sampler))
        own = sampler.lower(meter)
        for one in own:
            steps[name] += _step_points(one, is_narrow)
            is_narrow |= isinstance(one, p.KeepBest) and one.count <= _FEW
        tables = (getattr(one, "table", None) for one in walking.flattened(own))
        meter.microseconds += sum(t.microseconds for t in tables if isinstance(t, StandInTable))
        preparations[name] = preparations.get(name, 0) + meter.microseconds
        lowered += own
    step = _ROW + _STAGE * len(walking.stages(lowered)) + sum(steps.values())
    microseconds = sum(preparations.values())
    if any(isinstance(one, p.Mask) for one in lowered):
        microseconds *= 2  # half of the time is set aside for compiling the grammar
    preparation = microseconds / _MICROSECONDS_PER_POINT
    shares = steps if step > preparation else preparations
    return Cost(step, preparation, max(shares, key=shares.__getitem__, default=""))


def _step_points(step: p.Primitive, is_narrow: bool) -> float:
    """Return a step's price. `is_narrow` says that only a few tokens and their ties are left."""
    if isinstance(step, p.Gate):
        branches = (
            sum(_step_points(one, is_narrow) for one in b) for b in (step.then, step.otherwise)
        )
        forced = [len(one.tokens) for one in walking.flattened([step]) if isinstance(one, p.Force)]
        # A `Force` may try its tests once for each of its tokens.
        return max(branches) + sum(_test_points(test, 1 + sum(forced)) for test in step.tests)
    kind, min_keep = type(step), getattr(step, "min_keep", 1)
    points = _NARROW_CURVATURE if is_narrow and kind is p.KeepCurvature else _STEPS.get(kind, 0)
    points += _test_points(step.since, 1) if isinstance(step, p.Ramp) else 0
    points += _TEXT_KEYS if isinstance(step, p.Filter) and step.table.depth > 1 else 0
    points += _MIN_KEEP if min_keep > _FEW else 2 * (min_keep > 1)
    bans_all = isinstance(step, p.BanRepeats) and step.length == 0
    whole_history = _WHOLE_HISTORY.get(kind, 0) + _EVERY_SEEN_TOKEN * bans_all
    points += whole_history * min(reach_of(step) / _HISTORY, 1)
    return points + _LIST_ENTRY.get(kind, _OTHER_LIST_ENTRY) * list_entries_of(step)


def _test_points(test: p.Primitive, tries: int) -> float:
    if isinstance(test, p.Loop):
        periods = test.max_period - test.min_period + 1
        return tries * _LOOP_CELL * periods * min(test.span, _HISTORY)
    is_noted = isinstance(test, p.Age) and test.below is None  # its search is not made again
    reading = min(reach_of(test) * (1 if is_noted else tries) / _HISTORY, tries)
    return _MARKER_TOKEN * list_entries_of(test) * reading


def _reading_time(text: str) -> float:
    syntax = _STRING.sub("", text)
    marks = sum(price * syntax.count(mark) for mark, price in _SYNTAX.items())
    return _SAMPLER + _CHARACTER * len(text) + marks


class _Meter(StandInVocabulary):
    """Adds up the time that a real vocabulary would take to answer."""

    microseconds = 0.0

    def encode(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        size = sum(len(text.encode()) for text in texts)
        self.microseconds += _ENCODING * len(texts) + _ENCODED_BYTE * size
        return [(0,) * min(len(text) // 3 + 1, limits.SEQUENCE) for text in texts]

    def containing(self, text: str) -> NDArray[np.int64]:
        self.microseconds += 450 + 3800 / len(text) ** 2 if _COMMON_TEXT.fullmatch(text) else 300
        return super().containing(text)

    def ending_with(self, text: str) -> NDArray[np.int64]:
        is_common = len(text) == 1 and _COMMON_TEXT.fullmatch(text)
        self.microseconds += 700 if is_common else 90  # with encoding the text that follows
        return super().ending_with(text)
