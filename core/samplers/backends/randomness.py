"""The counter-based generator that every backend implements.

A random word is a function of (seed, output position, counter) in 32-bit arithmetic:

    a = mix(key[0] + position)
    b = mix(key[1] + a)
    word = mix(mix(counter + a) + b)

A draw uses one word for each token, with the token's id as the counter. The token with the highest
`p / -ln(1 - u)` wins, where `u = ((word >> 1) + 0.5) / 2**31`. Unlike a search through a running
sum, this Gumbel-max draw hardly ever turns on how a backend rounds. The `i`-th `Ceiling` of a
chain, from 0, uses the counter `-1 - i`. The `i`-th `Call` derives streams of its own from the
words at the counter `2 * i - 2**30` and the next.
"""

import hashlib
import operator
import secrets
import struct
from typing import Any

from samplers.errors import SamplerError, quote

# `mix` is Wellons's "lowbias32": xor-shift, multiply, xor-shift, multiply, xor-shift.
SHIFTS = (16, 15, 16)
MULTIPLIERS = (0x7FEB352D, 0x846CA68B - 2**32)  # as int32, which every array library has
BELOW_ONE = 1 - 2**-24  # `u` is capped here, since float32 would round it up to 1


def checked_seed(seed: Any) -> int:
    """Return a seed that is not None as an `int`, or refuse it."""
    try:
        return operator.index(seed)
    except TypeError:
        raise SamplerError(f"seed must be an integer or None; got {quote(seed)}.") from None


def key_of(seed: Any) -> tuple[int, int]:
    """Return two int32 words. They are hashed, so neighbouring seeds give unrelated streams."""
    number = secrets.randbits(64) if seed is None else checked_seed(seed) % 2**64
    first, second = struct.unpack("<ii", hashlib.sha256(number.to_bytes(8, "little")).digest()[:8])
    return first, second
