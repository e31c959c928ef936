"""Converts rows between 16-bit floats and float32, by integer steps that every CPU has."""

from __future__ import annotations

from typing import Any

import numpy as np

from samplers.backends.cpu.compiling import kernel, lanewise
from samplers.backends.cpu.floats import INF, Floats, larger
from samplers.backends.cpu.vectors import (
    LANES,
    Lanes,
    convert,
    lane,
    lane_numbers,
    load,
    reinterpret,
    spread,
    store,
    where,
)

_FLOAT16_INF, _FLOAT32_INF = 0x7C00, 0x7F800000
_REBIAS = (127 - 15) << 23  # between the two formats' exponents


@kernel
def widen(halves: Any, values: Floats, is_bfloat: bool) -> None:
    """Convert 16-bit floats to float32. It may overwrite up to a vector past the last value."""
    for at in range(0, len(halves), LANES):
        if at + LANES <= len(halves):
            bits = convert(load(halves, at), np.int32)
        else:
            bits = spread(np.int32(0))
            for number in range(len(halves) - at):
                bits = where(lane_numbers() == number, halves[at + number], bits)
        store(values, at, reinterpret(bits << 16, np.float32) if is_bfloat else _from_float16(bits))


@kernel
def narrow(values: Floats, top: Any, halves: Any, is_bfloat: bool) -> None:
    """Round to the nearest, after subtracting `top` if that would not fit."""
    rounds_to_infinity = 2.0**128 - 2.0**119 if is_bfloat else 2.0**16 - 2.0**4
    shift = top if abs(top) >= rounds_to_infinity else np.float32(0)
    for at in range(0, len(halves), LANES):
        x = larger(load(values, at) - shift, -INF)
        bits = convert(_to_bfloat16(x) if is_bfloat else _to_float16(x), np.uint16)
        if at + LANES <= len(halves):
            store(halves, at, bits)
        else:
            for number in range(len(halves) - at):
                halves[at + number] = lane(bits, number)


@lanewise
def _from_float16(bits: Lanes) -> Lanes:
    size = bits & 0x7FFF
    subnormal = reinterpret(convert(size, np.float32) * 2.0**-24, np.int32)
    normal = where(size >= _FLOAT16_INF, (size << 13) | _FLOAT32_INF, (size << 13) + _REBIAS)
    return reinterpret(where(size < 0x400, subnormal, normal) | ((bits ^ size) << 16), np.float32)


@lanewise
def _to_float16(x: Lanes) -> Lanes:
    bits = reinterpret(x, np.int32)
    size = bits & 0x7FFFFFFF
    magnitude = reinterpret(size, np.float32)
    # Floats just above 0.5 are as far apart as subnormal float16s, so the sum does the rounding.
    subnormal = reinterpret(magnitude + 0.5, np.int32) - 0x3F000000
    normal = where(magnitude < 2.0**16, _round_off(size - _REBIAS, 13), _FLOAT16_INF)
    return where(magnitude < 2.0**-14, subnormal, normal) | ((bits ^ size) >> 16)


@lanewise
def _to_bfloat16(x: Lanes) -> Lanes:
    return _round_off(reinterpret(x, np.int32), 16)


@lanewise
def _round_off(bits: Lanes, count: int) -> Lanes:
    """Drop the low `count` bits, rounding ties to even."""
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count
