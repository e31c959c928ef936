"""Lays out the plot of diversity against log-probability. The page's template draws it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from samplers_trace.compare.metrics import DIVERSITY, LOGPROB, Summary
from samplers_trace.compare.results import Comparison

_ACROSS, _UP = (56, 460), (290, 16)  # the ends of the axes, in the units of the SVG
_GAP = 10  # from a point to its label, along each axis


@dataclass(frozen=True)
class Mark:
    """Where a mean lies on an axis, with one standard deviation over prompts to either side."""

    at: float
    start: float
    end: float


@dataclass(frozen=True)
class Axis:
    ticks: list[tuple[float, str]]
    marks: list[Mark]  # one for each chain


def axes(comparison: Comparison) -> tuple[Axis, Axis] | None:
    """Return the horizontal and the vertical axis, or None if one seed left no diversity."""
    across, up = ([m.summary(texts) for texts in comparison.texts] for m in (LOGPROB, DIVERSITY))
    if up[0].mean is None:
        return None
    return _axis(across, (-math.inf, 0), _ACROSS), _axis(up, (0, 1), _UP)


def label_places(across: Axis, up: Axis) -> list[tuple[float, float]]:
    """Return a place beside each point for its label, as far as can be from all else."""
    points = [(x.at, y.at) for x, y in zip(across.marks, up.marks, strict=True)]
    places: list[tuple[float, float]] = []
    for x, y in points:
        corners = [(x + dx, y + dy) for dy in (-_GAP, _GAP) for dx in (_GAP, -_GAP)]
        places.append(max(corners, key=lambda c: min(math.dist(c, p) for p in points + places)))
    return places


def _axis(summaries: Sequence[Summary], bounds: tuple[float, float], ends: tuple[int, int]) -> Axis:
    spreads = [(one.mean or 0, one.over_prompts or 0) for one in summaries]
    spans = [(m, max(m - sd, bounds[0]), min(m + sd, bounds[1])) for m, sd in spreads]
    ticks = _ticks(min(map(min, spans)), max(map(max, spans)))

    def place(value: float) -> float:
        share = (value - ticks[0]) / (ticks[-1] - ticks[0])
        return round(ends[0] + share * (ends[1] - ends[0]), 1)

    return Axis([(place(t), f"{t:g}") for t in ticks], [Mark(*map(place, span)) for span in spans])


def _ticks(low: float, high: float) -> list[float]:
    """Return from two to eight round numbers that enclose a range."""
    least = max(high - low, 0.05) / 6
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(unit * n for n in (1, 2, 5, 10) if unit * n >= least)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
