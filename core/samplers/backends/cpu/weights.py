"""A token's weight: its probability over that of the best token. Most of the time goes here."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from samplers.backends.cpu.compiling import lanewise
from samplers.backends.cpu.floats import HIGHEST, LOWEST, larger
from samplers.backends.cpu.vectors import Lanes, has_feature, look_up, reinterpret, spread

LN2 = math.log(2)
_LEAST_EXPONENT = -100.0  # as good as -inf in any sum, and never NaN or denormal
_LEAST_SCALE = 1e-18  # under it `least_gap` is so wide that dropped tokens would move the mean
_ROUNDER = 1.5 * 2**23  # adding this to a float32 leaves the nearest integer in its low bits

# 2 ** (n / 32) as bits, less what shifting n into the exponent adds to the fraction.
_STEPS = np.arange(32, dtype=np.int32)
_POWERS = (2 ** (_STEPS / 32)).astype(np.float32).view(np.int32) - (_STEPS << 18)


class Curve(NamedTuple):
    """A value `gap` below the best weighs `2 ** (gap * rate)`."""

    rate: Any
    least_gap: Any


@lanewise
def curve_of(scale: float) -> Curve:
    """Return the curve for an inverse temperature. A scale of 0 gives every token the weight 1."""
    rate = np.float32(min(max(scale, _LEAST_SCALE) / LN2, float(HIGHEST)) if scale else 0.0)
    return Curve(rate, np.float32(max(_LEAST_EXPONENT / rate, LOWEST)))


@lanewise
def gap_of(x: Lanes, top: Any, curve: Curve) -> Lanes:
    return larger(x - top, curve.least_gap)


@lanewise
def _by_polynomial(gap: Lanes, curve: Curve) -> tuple[Lanes, Lanes]:
    rounded = gap * curve.rate + _ROUNDER
    f = gap * curve.rate + (spread(np.float32(_ROUNDER)) - rounded)
    part = (f * 0.0013264727 + 0.009671513) * f + 0.055507336
    part = ((part * f + 0.24022242) * f + 0.693147) * f + 1.0
    return reinterpret((reinterpret(rounded, np.int32) + 127) << 23, np.float32), part


@lanewise
def _by_table(gap: Lanes, curve: Curve) -> tuple[Lanes, Lanes]:
    rounded = gap * curve.rate + _ROUNDER / 32
    f = gap * curve.rate + (spread(np.float32(_ROUNDER / 32)) - rounded)
    steps = reinterpret(rounded, np.int32)
    whole = reinterpret(look_up(_POWERS, steps) + (steps << 18), np.float32)
    return whole, (f * 0.2402266 + 0.69315733) * f + 1.0


_factors = _by_table if has_feature("avx512f") else _by_polynomial


@lanewise
def weight_of(gap: Lanes, curve: Curve) -> Lanes:
    """Return the weight at a gap from the best value: within 2e-7, and exactly 1 at no gap."""
    whole, part = _factors(gap, curve)
    return whole * part
