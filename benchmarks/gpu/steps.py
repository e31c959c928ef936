"""The parts of `ci/gpu`, each a process that is stopped if it overruns."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu import environment

_GRACE = 5  # seconds in which an interrupted pytest can still name its failures
_SHOWN = 60  # lines; the rest of a part's output is only in its file


class Step(NamedTuple):
    name: str
    command: list[str]
    ends_by: float  # seconds after the start, so that time left over goes to the next part
    variables: tuple[tuple[str, str], ...] = ()


def plan(dry_run: bool) -> list[Step]:
    python, flags = [sys.executable, "-m"], ["--dry-run"] if dry_run else []
    pytest = [*python, "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    core = [
        *pytest,
        "core/tests",
        "plugins/vllm/tests",
        "plugins/trace/tests/test_loggers.py",
        "-k",
        "triton or cuda",
    ]
    core += ["integration_tests/conformance/test_on_cuda.py", "--continue-on-collection-errors"]
    core += [f"--ignore=core/tests/test_{name}.py" for name in ("cpu_runtime", "triton_compiles")]
    if dry_run:
        core += ["--collect-only", "-q"]
    elif not environment.missing(["xdist"]):
        core += ["-n", str(min(12, len(os.sched_getaffinity(0))))]

    def sanitized(*options: str) -> list[str]:
        tool = [_sanitizer(), "--error-exitcode=1", "--report-api-errors=no", *options]
        return [*([] if dry_run else tool), *python, "benchmarks.gpu.small_case", *flags]

    # Inside torch's pool of memory, an access out of bounds would go unseen.
    unpooled = (("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),)
    # The kernels of torch have mangled names, and those of Triton do not.
    only_triton = "--kernel-name-exclude", "kns=_ZN"
    return [
        Step("gpu-tests", [*pytest, "integration_tests/gpu"], 140),
        Step("core-tests", core, 270),
        Step("memcheck", sanitized("--tool=memcheck"), 315, unpooled),
        Step("racecheck", sanitized("--tool=racecheck", *only_triton), 365),
        Step("benchmark", [*python, "benchmarks.gpu.table", *flags], 465),
    ]


def run(step: Step, variables: dict[str, str], out: Path, deadline: float) -> str:
    """The outcome in one line, which starts with "passed" if all went well."""
    if not shutil.which(step.command[0]):
        return f"NOT RUN: {step.command[0]} was not found"
    log = out / f"{step.name}.txt"
    with log.open("w") as file:
        process = subprocess.Popen(
            step.command,
            env=variables | dict(step.variables),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    try:
        outcome = "FAILED" if process.wait(deadline - time.monotonic()) else "passed"
    except subprocess.TimeoutExpired:
        outcome = "OUT OF TIME"
    finally:
        _end(process)
    text = log.read_text(errors="replace").strip()
    lines = text.splitlines() or ["no output"]
    print(*lines[-_SHOWN:], sep="\n", flush=True)
    if "Device not supported" in text:
        return "NOT RUN: compute-sanitizer does not support this device"
    return f"{outcome}: {lines[-1].strip('= ')[:120]}"


def _end(process: subprocess.Popen) -> None:
    """Ends its workers too, which would otherwise hold the GPU during the next part."""
    for signal_number in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(_GRACE)


def _sanitizer() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    name = "compute-sanitizer"
    return shutil.which(name) or shutil.which(name, path=toolkit / "bin") or name
