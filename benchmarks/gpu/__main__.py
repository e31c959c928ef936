"""The command line of `ci/gpu`. Until the set-up is done, only the standard library is at hand."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu import environment, steps

_GPU_PROBE = "import sys, torch; sys.exit(not torch.cuda.is_available())"


def main() -> int:
    options = _read_arguments()
    if options.fetch:
        environment.fetch()
        return 0
    if missing := environment.missing(["numpy", "torch", "triton"]):
        return _stop(f"{sys.executable} lacks {', '.join(missing)}. Set PYTHON to another Python.")
    if not options.dry_run and subprocess.run([sys.executable, "-c", _GPU_PROBE]).returncode:
        return _stop("torch finds no CUDA GPU. `ci/gpu --dry-run` tries the scripts without one.")
    out = Path(os.environ.get("OUT") or environment.RESULTS)
    out.mkdir(parents=True, exist_ok=True)
    log, parts = out / "log.txt", steps.plan(options.dry_run, out)
    summary, all_passed = [], True
    with tempfile.TemporaryDirectory(prefix="samplers-gpu-") as folder:
        variables = environment.set_up(Path(folder), options.dry_run)
        for part in options.parts or parts:
            for run in parts[part]:
                title, began = f"{part} {run.label}".strip(), time.monotonic()
                _say(log, f"\n== {title}")
                outcome = steps.execute(run, variables, log, options.dry_run)
                summary.append(f"{title:28}{time.monotonic() - began:4.0f} s  {outcome}")
                all_passed &= outcome.startswith("passed")
    if options.dry_run:
        summary.append("A dry run: nothing ran on a GPU, was sanitized, profiled or measured.")
    _say(log, "\n".join(["\n== summary", *summary]))
    return 0 if all_passed else 1


def _say(log: Path, text: str) -> None:
    print(text, flush=True)
    with log.open("a") as file:
        print(text, file=file)


def _stop(reason: str) -> int:
    print(f"ci/gpu: {reason}", file=sys.stderr)
    return 2


def _read_arguments() -> argparse.Namespace:
    names = list(steps.plan(False, environment.RESULTS))
    parser = argparse.ArgumentParser(
        prog="ci/gpu",
        description="Checks and times the cuda and triton backends on a GPU, with no network. Each "
        "part ends within 8 minutes, and runs even after another has failed. All output is added "
        "to log.txt, which lies with ncu's reports in $OUT, or else in .gpu/results. The Python at "
        "hand must have torch, Triton and NumPy, and for the tests also tokenizers, transformers "
        "and SciPy.",
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(names)}")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--fetch",
        action="store_true",
        help="beforehand, with a network: fill .gpu/ with wheels for Python 3.12 on Linux x86-64, "
        "and with real logits and vLLM's kernel if ci/bench and ci/test have left them here. Take "
        "that folder along",
    )
    mode.add_argument(
        "--dry-run",
        action="store_true",
        help="with no GPU: rehearse at small sizes, under ci/emulate and Triton's interpreter",
    )
    options = parser.parse_intermixed_args()
    for name in options.parts:
        if name not in names:
            parser.error(f"unknown part {name!r}; the parts are {', '.join(names)}")
    return options


if __name__ == "__main__":
    sys.exit(main())
