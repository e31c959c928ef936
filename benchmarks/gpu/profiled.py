"""One step of the chain that is named, at batch 64, for `ncu` to watch."""

import contextlib
import sys

import torch

from benchmarks.gpu.arena import CHAINS, Arena


def main(name: str, dry_run: bool) -> None:
    arena = Arena(64, dry_run)
    chains = [CHAINS[name]] * arena.rows
    batch = arena.batch(chains, "cuda")
    batch.process(arena.restore())  # the self-check and the first uploads stay out of the report
    logits = arena.restore()
    with contextlib.nullcontext() if dry_run else torch.cuda.profiler.profile():
        batch.process(logits)
    arena.check(chains, logits)
    print(f"Chain {name} ran on {logits.device}.")


if __name__ == "__main__":
    main(sys.argv[1], "--dry-run" in sys.argv)
