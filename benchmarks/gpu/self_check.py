"""Runs the `cuda` backend's own check with each size of team, under the barrier that is named."""

import sys
import time

import torch

from benchmarks import workloads
from benchmarks.gpu.variants import team_sizes, variant
from samplers.arrays import ops_for
from samplers.backends.cuda.runner import CudaRunner
from samplers.backends.self_check import find_fault


def main(barrier: str, dry_run: bool) -> int:
    device, vocab = ("cpu", 8512) if dry_run else ("cuda", workloads.LARGE_VOCAB)
    checks = faults = 0
    for size in team_sizes():
        # Rows of an odd length have a kernel of their own.
        for dtype, length in (torch.float32, vocab), (torch.bfloat16, vocab - 1):
            # Said first, so that a hang shows where it is.
            print(f"{barrier} barrier, teams of {size}, {length:,} of {dtype}: ", end="")
            logits, start = torch.zeros(1, length, dtype=dtype, device=device), time.monotonic()
            with variant(size, barrier=barrier):
                fault = find_fault(CudaRunner, ops_for(logits), logits)
            print(f"{fault or 'right'} ({time.monotonic() - start:.1f} s)")
            checks, faults = checks + 1, faults + bool(fault)
    print(f"{checks - faults} of {checks} checks passed.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], "--dry-run" in sys.argv))
