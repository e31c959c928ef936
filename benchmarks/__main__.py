"""The command line of `ci/bench`."""

import argparse
import os

os.environ["OMP_NUM_THREADS"] = "1"  # torch and samplers read it once, so it comes before them
os.environ["TOKENIZERS_PARALLELISM"] = "false"

from benchmarks import report
from benchmarks.cases import CASES, Options
from benchmarks.parts import (
    add,
    chains,
    churn,
    control,
    fairness,
    grammars,
    host,
    logprobs,
    memory,
    mixed,
    mlx,
    repeats,
    sample,
    scale,
    startup,
    step,
    text,
    threads,
    trtllm,
    truncation,
    vllm,
    watermark,
)
from benchmarks.peers import LlamaCpp

PARTS = {
    part.__name__.rpartition(".")[2]: part
    for part in (
        *(chains, truncation, step, sample, threads, mixed, memory, scale, startup, repeats, add),
        *(churn, control, text, watermark, logprobs, fairness, host, vllm, grammars, trtllm, mlx),
    )
}


def main() -> None:
    names, options = _read_arguments()
    print(report.machine([f"llama.cpp {LlamaCpp.build}"] if LlamaCpp.installed() else []))
    print(f"The `{options.backend}` backend, on float32 NumPy arrays. Targets are in brackets.\n")
    misses = 0
    for name in names:
        for table in PARTS[name].run(options):
            print(table, end="\n\n", flush=True)
            misses += table.count(report.MISS)
    print(f"Targets missed: {misses}.")


def _read_arguments() -> tuple[list[str], Options]:
    summaries = (f"  {name:12}{part.__doc__.splitlines()[0]}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        prog="ci/bench",
        description="Prints Markdown. It fails if a peer disagrees, not if a target is missed.",
        epilog="\n".join(["parts:", *summaries]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--backend", default="cpu", help="default: cpu")
    parser.add_argument("--chains", metavar="A,B", help="default: all; D stands for D1 and D2")
    parser.add_argument("--rounds", type=int, default=7, help="turns per contender; default: 7")
    parser.add_argument("--no-peers", action="store_true", help="neither check nor time the peers")
    given = parser.parse_intermixed_args()

    for name in given.parts:
        if name not in PARTS:
            parser.error(f"unknown part {name!r}; the parts are {', '.join(PARTS)}")
    wanted = tuple((given.chains or "").upper().split(","))
    for name in wanted:
        if not any(case.name.startswith(name) for case in CASES):
            parser.error(f"unknown chain {name!r}; use {', '.join(case.name for case in CASES)}")
    if given.rounds < 1:
        parser.error(f"--rounds must be 1 or more; got {given.rounds}")
    cases = [case for case in CASES if case.name.startswith(wanted)]
    return given.parts or list(PARTS), Options(
        given.backend, cases, given.rounds, not given.no_peers
    )


if __name__ == "__main__":
    main()
