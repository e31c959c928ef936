"""Random numbers and the Gumbel-max draw, as `samplers.backends.randomness` defines them."""

import triton
import triton.language as tl

from samplers.backends import randomness
from samplers.backends.triton.basics import log1p
from samplers.backends.triton.layout import GREEDY, INF, KEY_HIGH, KEY_LOW

NO_TOKEN = tl.constexpr(2**31 - 1)
_SHIFT_A, _SHIFT_B, _SHIFT_C = map(tl.constexpr, randomness.SHIFTS)
_FACTOR_A, _FACTOR_B = (tl.constexpr(factor % 2**32) for factor in randomness.MULTIPLIERS)
_BELOW_ONE = tl.constexpr(randomness.BELOW_ONE)


@triton.jit
def rng_at(job, position):
    """Return the RNG state for one position, and whether the row is greedy."""
    a = _mix((tl.load(job + KEY_LOW) + position).to(tl.uint32))
    b = _mix((tl.load(job + KEY_HIGH) + a.to(tl.int64)).to(tl.uint32))
    return a, b, tl.load(job + GREEDY) != 0


@triton.jit
def uniform(rng, counters):
    a, b, _ = rng
    words = _mix(counters.to(tl.uint32) + a)
    words = _mix(words + b)
    return tl.minimum(((words >> 1).to(tl.float32) + 0.5) * (0.5**31), _BELOW_ONE)


@triton.jit
def gumbel_max(gaps, tokens, rng):
    """Return the best Gumbel-max score and its token. `gaps` are logits less a common value."""
    _, _, is_greedy = rng
    scores = tl.where(is_greedy, gaps, gaps - tl.log(-log1p(-uniform(rng, tokens))))
    best = tl.max(scores)
    return best, tl.min(tl.where((scores == best) & (gaps > -INF), tokens, NO_TOKEN))


@triton.jit
def _mix(words):
    words = (words ^ (words >> _SHIFT_A)) * _FACTOR_A
    words = (words ^ (words >> _SHIFT_B)) * _FACTOR_B
    return words ^ (words >> _SHIFT_C)
