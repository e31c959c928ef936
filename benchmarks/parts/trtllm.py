"""What TensorRT-LLM's callbacks add to a step."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import report, workloads
from benchmarks.cases import CASES, HISTORY, MEDIUM, Options, batch_of
from benchmarks.first_release import ROOT, source_folders
from benchmarks.timing import Arena, Contender
from ci import environments
from samplers_trtllm import BatchedPostProcessor

_REPEATS, _TRITON = 40, "3.6.0"


def run(options: Options) -> Iterator[str]:
    if sys.platform == "linux":  # the fake driver needs it
        yield _per_request(options)
    yield _batched(options)


def _per_request(options: Options) -> str:
    triton = environments.set_up_triton(Path(sys.executable), _TRITON)
    contenders = {
        "030b8d3": ("triton", [*source_folders(), triton]),
        "triton": ("triton", [triton]),
        "cuda": ("cuda", []),
    }
    turns = [
        {name: _host_time(*contender) for name, contender in contenders.items()}
        for _ in range(min(options.rounds, 3))
    ]
    rows = []
    for backend in "triton", "cuda":
        for chain, counts in turns[0][backend].items():
            old, new = (min(t[n][chain]["seconds"] for t in turns) for n in ("030b8d3", backend))
            times = *map(report.duration, (old, new)), report.at_most(new / old, 0.2)
            rows.append([f"`{backend}`", chain, *times, str(counts["launches"])])
    return report.table(
        f"The TensorRT-LLM per-request callback, for {MEDIUM.rows} requests",
        "The host's time for the callbacks of `sampling_params` in one step, with one more token "
        f"for each request. The launchers run as usual, with Triton {_TRITON}, but the driver runs "
        "nothing. 030b8d3 has only the `triton` backend, and left a seeded draw to the engine.",
        ["Backend", "Chain", "030b8d3", "Now", "Ratio", "Launches"],
        rows,
    )


def _host_time(backend: str, paths: list[Path]) -> dict[str, dict[str, float]]:
    """Measure in a new process, with `paths` first on its path."""
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    variables["PYTHONPATH"] = os.pathsep.join(map(str, [*paths, ROOT / "core/tests"]))
    variables["PYTHONWARNINGS"] = "ignore:The samplers plugin"  # 030b8d3 lacks the newer ones
    script = ROOT / "integration_tests/trtllm/host_time.py"
    command = [sys.executable, script, backend, str(MEDIUM.rows), str(_REPEATS)]
    return json.loads(subprocess.check_output(command, env=variables))


def _batched(options: Options) -> str:
    arena, chain = Arena(MEDIUM, 30 * options.rounds, turn=1e-4), CASES[0].text
    logits = torch.from_numpy(arena.logits)
    separate = [row.view(1, 1, -1) for row in logits]
    together = torch.empty_like(logits)
    parts = [row.view(1, 1, -1) for row in together]

    def copy_in_and_out() -> None:
        torch._foreach_copy_(parts, separate)
        torch._foreach_copy_(separate, parts)

    batch = batch_of([chain] * MEDIUM.rows, "cpu")
    seconds = arena.race(
        {
            "process": Contender(lambda: batch.process(logits)),
            "copies": Contender(copy_in_and_out),
            **{draw: _callback(chain, draw, separate) for draw in (False, True)},
        }
    )
    shared = [report.duration(seconds[name]) for name in ("process", "copies")]
    baseline = seconds["process"] + seconds["copies"]
    return report.table(
        f"The TensorRT-LLM batched callback at {MEDIUM}",
        "Chain A, with one more token for each request at every call. The engine is not running.",
        ["`draw`", "`Batch.process`", "Copying in and out", "Callback", "Ratio to their sum"],
        [
            [
                str(draw),
                *shared,
                report.duration(seconds[draw]),
                report.at_most(seconds[draw] / baseline, 1.2),
            ]
            for draw in (False, True)
        ],
    )


def _callback(chain: str, draw: bool, logits: list[torch.Tensor]) -> Contender:
    callback, ids = BatchedPostProcessor(chain, None, draw=draw), list(range(len(logits)))
    token_ids = [[workloads.history(HISTORY).tolist()] for _ in ids]

    def grow() -> None:
        for (tokens,) in token_ids:
            tokens.append(tokens[-100])

    return Contender(lambda: callback(ids, logits, token_ids, None, [None] * len(ids)), grow)
