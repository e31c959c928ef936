"""Sizes, and the places of fields in the records that the host and the kernels share."""

import math

import numpy as np
from triton.language import constexpr

from samplers.backends.encoding import STEP
from samplers.opcodes import Kind

# These are fixed whatever the batch, so that a row's sums always round alike.
WARPS = 8
CHUNK = constexpr(4096)  # tokens for one program of `scan` and `write`
SEGMENT = constexpr(32)  # tokens that are skipped together when all are dead
TILE = constexpr(1024)  # items that a program which owns a whole row takes at once
PIVOTS = constexpr(16)  # at which `tally` weighs a row
TALLY_SIZE = constexpr(2 * PIVOTS.value)

INF = constexpr(math.inf)
HIGHEST = constexpr(float(np.finfo(np.float32).max))
LOWEST = constexpr(float(np.finfo(np.float32).min))
TINY = constexpr(float(np.finfo(np.float32).tiny))


def places(count: int, first: int = 0) -> list[constexpr]:
    """Return an offset for each of `count` fields, and then the record's size."""
    return [constexpr(place) for place in range(first, first + count + 1)]


# A job, in int64, is one slot of the table. `CODE` is the address of its program's bytecode.
CODE, STAGE_COUNT, KEY_LOW, KEY_HIGH, GREEDY, RING, JOB_SIZE = places(6)

# Bytecode is int32: its stages and a blank one, its steps, its lists of ids and its floats. A stage
# has the edits from `EDITS` to `EDITS_END`, and the cuts and maps from `CUTS` to `CUTS_END`.
# Its edits read the newest `REACH` tokens, or the newest `OUTPUT_REACH` of the output.
# Half-precision rows stay in float32 scratch, called wide, from the first change to the last.
(
    EDITS,
    EDITS_END,
    CUTS,
    CUTS_END,
    FIRST_SCALE,
    FIRST_WANTS,
    BRACKETS,
    WIDENS,
    READS_WIDE,
    WRITES,
    WRITES_WIDE,
    REACH,
    OUTPUT_REACH,
    STAGE_SIZE,
) = places(13)

# What a step needs to know of the live tokens. Each level includes those before it.
WANTS_NOTHING, WANTS_WEIGHTS, WANTS_SPREAD = places(2)

# A chunk's sums, in float64, relative to its own best value. A draw reuses the record.
BEST, COUNT, TOTAL, MOMENT, SQUARES, GAPS, GAP_SQUARES, SUMS_SIZE = places(7)
SCORE, WINNER, DRAW_TOTAL, WINNER_GAP = COUNT, TOTAL, MOMENT, SQUARES

# What `cut` leaves for `write`, in float32.
TOP, LOW, HIGH, SCALE, SQUARE, CUBE, ONLY, SAVES, IS_INFINITE, HELD, LOGPROB, STATE_SIZE = places(
    11
)

STEP_FIELDS = (*(STEP.names or ()), "wants", "rank")
STEP_SIZE = constexpr(len(STEP_FIELDS))


def field(name: str) -> constexpr:
    return constexpr(STEP_FIELDS.index(name))


def kind(opcode: Kind) -> constexpr:
    return constexpr(int(opcode))


KIND, LISTS, FIRST, LAST = map(field, ("kind", "lists", "first", "last"))
