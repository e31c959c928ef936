"""The hash from which a `Keyed` step takes its numbers, bit for bit as in vLLM's watermark.

It is built on Philox4x32-10 (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3", 2011).
The functions take int64 arrays of any library, which hold 32-bit words.
"""

from __future__ import annotations

from collections.abc import Sequence

from samplers.arrays import NUMPY, Array, Ops

ROUNDS = 10
MULTIPLIERS = 0xD2511F53 - 2**32, 0xCD9E8D57 - 2**32  # as int32, since MLX takes no longer constant
KEY_STEPS = 0x9E3779B9 - 2**32, 0xBB67AE85 - 2**32
CONTEXT_TAG, TOKEN_TAG = 0x574D4358, 0x574D544B
WORD = 2**32 - 1
MOST_NOISE = 16.7  # `-ln(-ln u)` is never higher
LEAST_NOISE = -2.9  # nor lower


def keyed_uniforms(secret: int, contexts: Array, tokens: Array) -> Array:
    """Return the `u` of each token. `contexts` is a NumPy table with a row for each of them."""
    words = token_words((secret & WORD, secret >> 32), list(contexts.T), tokens >> 2)
    return as_uniform(NUMPY, chosen_word(NUMPY, words, tokens & 3))


def token_words(key: Sequence[Array], context: Sequence[Array], groups: Array) -> list[Array]:
    """Return the four words of each group of four tokens. `context` has the oldest token first."""
    state: Sequence[Array] = CONTEXT_TAG, len(context), 0, 0
    zeros = 0 * context[0]
    mask = ((zeros + 1) << 32) - 1
    for offset in range(0, len(context), 4):
        block = [*context[offset : offset + 4]]
        block += [zeros - 1 - place for place in range(len(block), 4)]
        counter = [(token & mask) ^ word for token, word in zip(block, state, strict=True)]
        state = _philox(counter, key[0] ^ offset, key[1], mask)
    return _philox([groups, *state[:3]], state[3] ^ key[0], key[1] ^ TOKEN_TAG, mask)


def chosen_word(xp: Ops, words: Sequence[Array], place: Array) -> Array:
    """Return `words[place]`, for an array of places."""
    lower, upper = (xp.where(place % 2 == 0, *words[first : first + 2]) for first in (0, 2))
    return xp.where(place < 2, lower, upper)


def as_uniform(xp: Ops, words: Array) -> Array:
    """Return `((word >> 8) + 1) / (2**24 + 1)` in float32, without the float64 that MLX lacks."""
    return xp.astype((words >> 8) + 1, "float32") * (2.0**-24 - 2.0**-48)


def _philox(counter: Sequence[Array], low_key: Array, high_key: Array, mask: Array) -> list[Array]:
    a, b, c, d = counter
    factors = [mask & factor for factor in MULTIPLIERS]
    for _ in range(ROUNDS):
        first, second = a * factors[0], c * factors[1]  # they wrap, and lose no bit
        a, b = ((second >> 32) ^ b ^ low_key) & mask, second & mask
        c, d = ((first >> 32) ^ d ^ high_key) & mask, first & mask
        low_key, high_key = low_key + KEY_STEPS[0], high_key + KEY_STEPS[1]
    return [a, b, c, d]
