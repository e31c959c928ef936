"""What a watermark adds to `sample`."""

import functools
import os
from collections.abc import Iterator

import samplers
from benchmarks import report, workloads
from benchmarks.cases import LARGE, Options
from benchmarks.timing import Arena, Contender

_CHAINS = {
    "A": ("temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)", 1.1),
    "No truncation": ("temperature(0.8)", None),
}
_HISTORY = 4096


def run(options: Options) -> Iterator[str]:
    os.environ["SAMPLERS_WATERMARK_BENCH"] = "42"
    arena, rows = Arena(LARGE, options.rounds), []
    for name, (chain, target) in _CHAINS.items():
        chains = {"plain": chain, "marked": f'{chain} | watermark("bench")'}
        seconds = arena.race({key: _step(arena, text, options) for key, text in chains.items()})
        ratio = seconds["marked"] / seconds["plain"]
        times = (report.duration(seconds[key]) for key in chains)
        rows.append(
            [name, *times, report.at_most(ratio, target) if target else report.number(ratio)]
        )
    yield report.table(
        f"A watermark at {LARGE}",
        "`sample`, after 4,096 tokens of output whose last four are new, so that every row is "
        "searched to its end and marked.",
        ["Chain", "Without", "With", "Ratio"],
        rows,
    )


def _step(arena: Arena, chain: str, options: Options) -> Contender:
    batch, text = samplers.Batch(backend=options.backend), workloads.history(2 * _HISTORY).tolist()
    for row in range(LARGE.rows):
        output = text[64 * row :][:_HISTORY]
        output[-4] = LARGE.vocab - 1  # the text has no such token
        batch.add(row, chain, output=output, seed=row)
    return Contender(functools.partial(batch.sample, arena.logits))
