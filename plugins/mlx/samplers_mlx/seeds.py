"""Seeds for requests that have none."""

import mlx.core as mx


def seed_or_random(seed: int | None) -> int:
    """From MLX's generator, so that `mx.random.seed` reproduces a run."""
    if seed is not None:
        return seed
    high, low = map(int, mx.random.randint(0, 2**31 - 1, [2]))
    return high << 31 | low
