"""The host's time for a `triton` step, under a fake driver, beside the first release's."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import report
from benchmarks.cases import Options
from benchmarks.first_release import ROOT, source_folders
from ci import environments

_ROWS, _REPEATS, _TRITON = 256, 300, "3.6.0"


def run(options: Options) -> Iterator[str]:
    if sys.platform != "linux":
        yield "The host's time for a `triton` step is measured only on Linux."
        return
    triton = environments.set_up_triton(Path(sys.executable), _TRITON)
    turns = [
        [_measure([*sources, triton]) for sources in (source_folders(), [])]
        for _ in range(min(options.rounds, 3))
    ]
    rows = []
    for chain, situations in turns[0][1].items():
        steady = min(old[chain]["steady"]["seconds"] for old, _ in turns)
        for name, counts in situations.items():
            old, new = (min(turn[n][chain][name]["seconds"] for turn in turns) for n in (0, 1))
            ratio = new / steady
            has_target = name in ("steady", "reordered")
            rows.append(
                [
                    *(chain, name, report.duration(old), report.duration(new)),
                    report.at_most(ratio, 0.4) if has_target else report.number(ratio),
                    *(str(counts[kind]) for kind in ("launches", "torch_calls")),
                ]
            )
    yield report.table(
        f"The host's share of a `triton` step at 151,936 × {_ROWS}",
        f"Triton {_TRITON} compiles and launches as usual, but its driver runs nothing. That "
        "leaves out a real driver's time and pinned copies.",
        ["", "Step", "030b8d3", "Now", "Over 030b8d3's steady step", "Launches", "torch calls"],
        rows,
    )


def _measure(paths: list[Path]) -> dict:
    variables = {"PYTHONPATH": os.pathsep.join(map(str, [*paths, ROOT / "core/tests"]))}
    command = [sys.executable, "-m", "fake_gpu.steps", str(_ROWS), str(_REPEATS)]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))
