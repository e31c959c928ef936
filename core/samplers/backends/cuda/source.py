"""The kernel's source files, with a header of all that Python defines for them."""

from __future__ import annotations

from pathlib import Path

from samplers import filter_tables, limits, primitives
from samplers.backends import draw_state, encoding, interface, philox, randomness
from samplers.backends.cuda import launch
from samplers.opcodes import KINDS, Kind
from samplers.primitives import Edit

MAIN, KERNEL = "step.cu", "run_rows"
THREADS = 512  # of a block
SHARED_BYTES = 96 * 1024  # of a block. Every GPU from sm_80 on allows that
SHARED_TOKENS = 4096  # a longer history is copied to scratch
TILE = 1024  # tokens
LARGEST_VOCABULARY = 2**24 - TILE  # the sums of a longer row could overflow

_LOGIT_TYPES = {"float32": "float", "float16": "Float16", "bfloat16": "BFloat16"}
_C_TYPES = {"i": "i64", "f": "double"}


def files(dtype: str, is_aligned: bool) -> dict[str, str]:
    """Return the text of each file, for rows that are or are not whole, aligned 16-byte groups."""
    paths = sorted(Path(__file__).with_name("kernel").glob("*.cu*"))
    found = {path.name: path.read_text("utf-8") for path in paths}
    return {**found, "generated.cuh": _generated(dtype, is_aligned)}


def _generated(dtype: str, is_aligned: bool) -> str:
    integers = {
        "THREADS": THREADS,
        "SHARED_BYTES": SHARED_BYTES,
        "SHARED_TOKENS": SHARED_TOKENS,
        "TILE": TILE,
        "IS_ALIGNED": int(is_aligned),
        "MOST_RANKED": limits.RANKED,
        "RING_DEPTH": draw_state.DEPTH,
        "NEEDS_TOP": encoding.TOP,
        "LAST_EDIT": max(kind.value for step, kind in KINDS.items() if issubclass(step, Edit)),
        **{kind.name: kind.value for kind in Kind},
        **{f"MIX_SHIFT_{n}": shift for n, shift in enumerate(randomness.SHIFTS)},
        **{f"MIX_MULTIPLIER_{n}": factor for n, factor in enumerate(randomness.MULTIPLIERS)},
        "PHILOX_ROUNDS": philox.ROUNDS,
        **{f"PHILOX_MULTIPLIER_{n}": word for n, word in enumerate(philox.MULTIPLIERS)},
        **{f"PHILOX_KEY_STEP_{n}": word for n, word in enumerate(philox.KEY_STEPS)},
        **_named(philox, "CONTEXT_TAG TOKEN_TAG"),
        **_named(interface, "RUN WRITE DRAW LOGPROB"),
        **_named(launch, "MOST_CHANGES CARGO_BYTES"),
        **_named(encoding, "SINGLES LONGEST_REST SECOND_TOKENS FIRST_SETS RESTS"),
        **_named(encoding, "TEXT SPLIT_TOKENS LACKING"),
        **_named(primitives, "LONGEST_WAIT"),
        **_named(filter_tables, "LONGEST_SYMBOL BYTE_STARTS BYTES BY_TEXT CASED FOLDED BITS"),
        **_named(filter_tables, "KEY_STARTS KEY_SYMBOLS SPAN_STARTS SPAN_FIRSTS SPAN_ENDS"),
    }
    doubles = {
        **_named(primitives, "GREEDY_BELOW NEAR_SHARPNESS NEAR_WIDTH LARGEST_RAMP"),
        **_named(randomness, "BELOW_ONE"),
        **_named(philox, "LEAST_NOISE MOST_NOISE"),
        **_named(draw_state, "LARGEST_START"),
    }
    fields = (f"{_C_TYPES[encoding.STEP[name].kind]} {name};" for name in encoding.STEP.names or ())
    lines = [
        "#pragma once",
        '#include "device.cuh"',
        f"#define LOGIT_TYPE {_LOGIT_TYPES[dtype]}",
        *(f"constexpr int {name} = {value};" for name, value in integers.items()),
        *(f"constexpr double {name} = {value!r};" for name, value in doubles.items()),
        f"struct Step {{ {' '.join(fields)} }};",
    ]
    return "\n".join(lines) + "\n"


def _named(module: object, names: str) -> dict[str, float]:
    return {name: getattr(module, name) for name in names.split()}
