"""The parts of `ci/gpu`. Each is a few processes, which are stopped if they overrun."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu import environment

_GRACE = 5  # seconds in which an interrupted pytest can still name its failures
_SHOWN = 80  # lines; the rest of a process's output is only in the log
_KERNEL_SOURCE = "core/samplers/backends/cuda/kernel"
_DEVICE_TESTS = "integration_tests/gpu"


class Run(NamedTuple):
    """One process, so that a hang or a lost CUDA context takes nothing else with it."""

    label: str
    arguments: Sequence[str]  # of `python -m`
    seconds: int  # a part's add up to at most 450, which leaves it within 8 minutes
    tool: Sequence[str] = ()  # the command under which it runs on a GPU
    variables: Mapping[str, str] = {}


def plan(dry_run: bool, out: Path) -> dict[str, list[Run]]:
    """Return the parts by name. What the others depend on, or what says most, comes first."""

    def script(name: str, *arguments: str) -> list[str]:
        return [f"benchmarks.gpu.{name}", *arguments, *(["--dry-run"] if dry_run else [])]

    def tests(selection: str, *paths: str) -> list[str]:
        return ["pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-k", selection, *paths]

    def core_tests(selection: str) -> list[str]:
        if dry_run:
            return tests(selection, "core/tests/test_llamacpp_vectors.py")
        paths = "core/tests", "plugins/trace/tests/test_loggers.py"
        command = [*tests(selection, *paths), "--continue-on-collection-errors"]
        command += [f"--ignore=core/tests/test_{n}.py" for n in ("cpu_runtime", "triton_compiles")]
        if not environment.missing(["xdist"]):
            command += ["-n", str(min(12, len(os.sched_getaffinity(0))))]
        return command

    def sanitized(tool: str, backend: str, seconds: int) -> Run:
        command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        command += ["--report-api-errors=no"]
        variables = dict(interpreted)
        if tool == "memcheck":  # inside torch's pool, an access out of bounds would go unseen
            variables["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        else:  # the kernels of torch have mangled names, and ours do not
            command += ["--kernel-name-exclude", "kns=_ZN"]
        return Run(f"{backend}, {tool}", script("small_case", backend), seconds, command, variables)

    def profiled(chain: str) -> Run:
        command = ["ncu", "--set", "full", "--page", "details", "--clock-control", "none"]
        command += ["--profile-from-start", "off", "--import-source", "yes"]
        command += ["--source-folders", _KERNEL_SOURCE, "-f", "-o", str(out / f"chain-{chain}")]
        return Run(f"chain {chain}", script("profiled", chain), 120, command)

    interpreted = {"TRITON_INTERPRET": "1"} if dry_run else {}
    cuda_runners = "cuda-torch-" if dry_run else "cuda-cuda-"
    device, streams, generate, slots = (
        f"{_DEVICE_TESTS}/test_{name}.py"
        for name in ("device", "engine_stream", "generate", "pinned_slots")
    )
    adapter = slots, "plugins/vllm/tests/test_slots.py"
    default_generate = "integration_tests/conformance/test_on_cuda.py"
    return {
        "self-check": [Run(name, script("self_check", name), 150) for name in ("relaxed", "plain")],
        "benchmark": [Run("", script("table"), 450, variables=interpreted)],
        "memcheck": [sanitized("memcheck", "cuda", 180), sanitized("memcheck", "triton", 150)],
        "racecheck": [
            sanitized("racecheck", "cuda", 180),
            sanitized("synccheck", "cuda", 90),
            sanitized("racecheck", "triton", 150),
        ],
        "repeats": [Run("", tests("repeats", device), 300)],
        "sweep": [Run("", script("sweep"), 300)],
        "profile": [profiled(chain) for chain in "ABE"],
        "oracle": [Run("", core_tests(cuda_runners), 450)],
        "transformers": [Run("", tests("", generate, default_generate), 300)],
        "vllm": [Run("", tests(f"{cuda_runners} or triton or array-cuda", *adapter), 300)],
        "gpu-tests": [Run("", tests("not repeats", device, streams), 300)],
        "core-tests": [Run("", core_tests("triton or array-cuda"), 450, variables=interpreted)],
    }


def execute(run: Run, variables: dict[str, str], log: Path, dry_run: bool) -> str:
    """Return the outcome in one line, which starts with "passed" if all went well."""
    command = [sys.executable, "-m", *run.arguments]
    if dry_run:
        command[0] = str(environment.ROOT / "ci" / "emulate")
    elif run.tool:
        if not (tool := _find(run.tool[0])):
            return f"NOT RUN: {run.tool[0]} was not found"
        command = [tool, *run.tool[1:], *command]
    with log.open("ab") as file:
        start = file.tell()
        process = subprocess.Popen(
            command,
            env=variables | dict(run.variables),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    try:
        outcome = "FAILED" if process.wait(run.seconds) else "passed"
    except subprocess.TimeoutExpired:
        outcome = "OUT OF TIME"
    finally:
        _end(process)
    text = log.read_bytes()[start:].decode(errors="replace").strip()
    lines = text.splitlines() or ["no output"]
    print(*lines[-_SHOWN:], sep="\n", flush=True)
    if "Device not supported" in text:
        return "NOT RUN: compute-sanitizer does not support this device"
    if "No kernels were profiled" in text:  # ncu only warns of it
        return "FAILED: ncu saw no kernel"
    if dry_run and run.tool:
        return f"{outcome} bare; {run.tool[0]} was NOT RUN"
    return f"{outcome}: {lines[-1].strip('= ')[:120]}"


def _end(process: subprocess.Popen) -> None:
    """Ends its workers too, which would otherwise hold the GPU during the next part."""
    for signal_number in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(_GRACE)


def _find(tool: str) -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    return shutil.which(tool) or shutil.which(tool, path=toolkit / "bin")
