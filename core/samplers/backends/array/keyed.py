"""Runs `Keyed`: the draw that leaves a watermark."""

from __future__ import annotations

import math

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends import philox
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.context import Context, Drawn


def draw_keyed(xp: Ops, x: Array, args: Arguments, context: Context) -> Array:
    """Leave only the winner in each row whose context is new. The contexts have one length."""
    length, vocab = args.largest("length"), x.shape[1]
    output, known = context.recent(context.position, context.width(args.largest("window")) + length)
    output = xp.where(known, output, -1)
    oldest_first = [output[:, back : back + 1] for back in reversed(range(length))]

    groups = _groups_to_hash(xp, x)
    words = philox.token_words(args.table(_keys_of), oldest_first, groups[None])
    chosen = philox.chosen_word(xp, [word[..., None] for word in words], xp.arange(4))
    noise = -xp.log(-xp.log(philox.as_uniform(xp, chosen.reshape(len(x), -1))))

    tokens = (4 * groups[:, None] + xp.arange(4)).reshape(-1)
    gaps = x[:, xp.clip(tokens, 0, vocab - 1)] - context.largest(x, 1)
    winner = tokens[xp.argmax(xp.where(tokens < vocab, gaps + noise, -math.inf))]
    is_repeat = _is_repeat(xp, output, length, args.ints("window"))
    context.drawn = Drawn(x, winner, ~is_repeat)
    return xp.where(is_repeat | (xp.arange(vocab) == winner), x, -math.inf)


def _keys_of(args: Arguments) -> list[Array]:
    secrets = [step.secret for step in args.steps]
    return [
        args.upload_ints([[one >> shift & philox.WORD] for one in secrets]) for shift in (0, 32)
    ]


def _groups_to_hash(xp: Ops, x: Array) -> Array:
    """Return the groups of four tokens that are live in some row.

    On a device it returns all groups, since the host could count them only by waiting.
    """
    if not xp.on_host:
        return xp.arange(-(-x.shape[1] // 4))
    return xp.upload(np.unique(np.flatnonzero(np.asarray(x > -math.inf).any(0)) // 4))


def _is_repeat(xp: Ops, output: Array, length: int, window: Array) -> Array:
    """Return whether the newest `length` tokens also stand at most `window` tokens earlier."""
    width = output.shape[1] - length
    matches = (xp.arange(width) < window) & (output[:, length : length + width] >= 0)
    for back in range(length):
        matches = matches & (output[:, back + 1 : back + 1 + width] == output[:, back : back + 1])
    return xp.sum(matches) > 0
