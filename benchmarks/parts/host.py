"""The host's time for a GPU step, under a fake driver, beside the first release's."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import report
from benchmarks.cases import Options
from benchmarks.first_release import source_folders
from ci import environments
from core.tests import fake_gpu

_ROWS, _REPEATS, _TRITON = 256, 300, "3.6.0"
_TARGETS = {
    "triton": {"steady": 0.4, "reordered": 0.4},
    "cuda": {"steady": 0.1, "after extend": 0.25, "reordered": 0.25, "one replaced": 0.25},
}


def run(options: Options) -> Iterator[str]:
    if sys.platform != "linux":
        yield "The host's time for a GPU step is measured only on Linux."
        return
    triton = environments.set_up_triton(Path(sys.executable), _TRITON)
    contenders = {
        "030b8d3": ("triton", [*source_folders(), triton]),
        "triton": ("triton", [triton]),
        "cuda": ("cuda", []),
    }
    turns = [
        {
            name: fake_gpu.measure(backend, _ROWS, _REPEATS, paths)
            for name, (backend, paths) in contenders.items()
        }
        for _ in range(min(options.rounds, 3))
    ]

    def seconds(name: str, chain: str, situation: str) -> float:
        return min(turn[name][chain][situation]["seconds"] for turn in turns)

    rows = []
    for backend, targets in _TARGETS.items():
        for chain, situations in turns[0][backend].items():
            for situation, counts in situations.items():
                old, new = (seconds(name, chain, situation) for name in ("030b8d3", backend))
                ratio, target = new / seconds("030b8d3", chain, "steady"), targets.get(situation)
                rows.append(
                    [
                        *(f"`{backend}`", chain, situation, *map(report.duration, (old, new))),
                        report.at_most(ratio, target) if target else report.number(ratio),
                        *(str(counts[kind]) for kind in ("launches", "torch_calls")),
                    ]
                )
    yield report.table(
        f"The host's share of a GPU step at 151,936 × {_ROWS}",
        f"The launchers run as usual, with Triton {_TRITON}, but the driver runs nothing. That "
        "leaves out a real driver's time and pinned copies.",
        [
            *("Backend", "Chain", "Step", "030b8d3", "Now", "Over 030b8d3's steady step"),
            *("Launches", "torch calls"),
        ],
        rows,
    )
