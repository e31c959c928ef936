"""Times the `cuda` kernel by team size, by threads, and by where an engine's history lies."""

import itertools
import sys

from benchmarks.gpu import markdown
from benchmarks.gpu.arena import CHAINS, Arena
from benchmarks.gpu.pinned import pinned
from benchmarks.gpu.variants import team_sizes, variant
from samplers.backends.cuda import source

BATCHES = 1, 16, 64, 256
# The bins need a power of two, and the lists of 1,024 threads would not fit in shared memory.
THREADS = source.THREADS, source.THREADS // 2
# The chain, and where the tokens of its `History` lie. With None, the batch holds them.
COLUMNS = [*((name, None) for name in "ABCEF"), *itertools.product("CF", ["device", "pinned"])]


def main(dry_run: bool) -> None:
    arenas = [Arena(rows, dry_run) for rows in (BATCHES[:1] if dry_run else BATCHES)]
    print(arenas[0].description)
    names = (f"{name}, {place} `History`" if place else name for name, place in COLUMNS)
    markdown.head("Threads", "Batch", "Team", *names)
    for threads, arena, size in itertools.product(THREADS, arenas, [None, *team_sizes()]):
        with variant(size, threads):
            times = [markdown.time(_time(arena, *column)) for column in COLUMNS]
        markdown.row(threads, arena.rows, size or "as chosen", *times)
    print("\nEvery variant agrees with `array`.")


def _time(arena: Arena, name: str, place: str | None) -> float:
    chains, history = [CHAINS[name]] * arena.rows, None
    if place:
        tokens = arena.tokens.int()
        history = arena.history(pinned(tokens, arena.device)[1] if place == "pinned" else tokens)
    batch = arena.batch(chains, "cuda")
    arena.check(chains, batch.process(arena.restore(), history=history))
    return arena.time(lambda: batch.process(arena.logits, history=history))


if __name__ == "__main__":
    main("--dry-run" in sys.argv)
