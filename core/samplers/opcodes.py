"""The numbers by which kernels know the primitives."""

import enum
from collections.abc import Mapping
from typing import Any

from samplers import primitives


class Kind(enum.IntEnum):
    """The opcode by which a kernel knows a primitive. Edits come first, and then cuts."""

    PENALIZE_SEEN = 0
    PENALIZE_REPEATS = enum.auto()
    BAN_REPEATS = enum.auto()
    BIAS = enum.auto()
    BAN = enum.auto()
    BIAS_PHRASES = enum.auto()
    RAMP = enum.auto()
    FILTER = enum.auto()
    FLOOR = enum.auto()
    KEEP_BEST = enum.auto()
    KEEP_MASS = enum.auto()
    KEEP_TYPICAL = enum.auto()
    KEEP_CURVATURE = enum.auto()
    KEEP_ENTROPY = enum.auto()
    CEILING = enum.auto()
    SCALE = enum.auto()
    SCALE_BY_ENTROPY = enum.auto()
    BEND = enum.auto()
    DRAW_UNDER_SURPRISE = enum.auto()
    DRAW_NEAR_PROBABILITY = enum.auto()
    KEYED = enum.auto()
    GATE = enum.auto()
    FORCE = enum.auto()
    AGE = enum.auto()
    LOOP = enum.auto()


KINDS: Mapping[Any, Kind] = {
    primitives.PenalizeSeen: Kind.PENALIZE_SEEN,
    primitives.PenalizeRepeats: Kind.PENALIZE_REPEATS,
    primitives.BanRepeats: Kind.BAN_REPEATS,
    primitives.Bias: Kind.BIAS,
    primitives.Ban: Kind.BAN,
    primitives.BiasPhrases: Kind.BIAS_PHRASES,
    primitives.Ramp: Kind.RAMP,
    primitives.Filter: Kind.FILTER,
    primitives.Floor: Kind.FLOOR,
    primitives.KeepBest: Kind.KEEP_BEST,
    primitives.KeepMass: Kind.KEEP_MASS,
    primitives.KeepTypical: Kind.KEEP_TYPICAL,
    primitives.KeepCurvature: Kind.KEEP_CURVATURE,
    primitives.KeepEntropy: Kind.KEEP_ENTROPY,
    primitives.Ceiling: Kind.CEILING,
    primitives.Scale: Kind.SCALE,
    primitives.ScaleByEntropy: Kind.SCALE_BY_ENTROPY,
    primitives.Bend: Kind.BEND,
    primitives.DrawUnderSurprise: Kind.DRAW_UNDER_SURPRISE,
    primitives.DrawNearProbability: Kind.DRAW_NEAR_PROBABILITY,
    primitives.Keyed: Kind.KEYED,
    primitives.Gate: Kind.GATE,
    primitives.Force: Kind.FORCE,
    primitives.Age: Kind.AGE,
    primitives.Loop: Kind.LOOP,
}
