"""`Batch.sample` beside `process` followed by `draw`."""

from collections.abc import Iterator

import numpy as np

from benchmarks import report
from benchmarks.cases import LARGE, SINGLE, Case, Options, batch_of
from benchmarks.timing import Arena, Contender

_UNWRITTEN_FLOORS = {"A": 1.1, "B": 2.5, "F": 1.1}


def run(options: Options) -> Iterator[str]:
    for shape in (SINGLE, LARGE):
        arena = Arena(shape, options.rounds)
        yield report.table(
            f"`sample` at {shape}",
            "From logits to token ids, on one thread.",
            ["", "`process`, then `draw`", "`sample`", "In floors", "`write=False`", "In floors"],
            [_row(case, arena, options.backend) for case in options.cases],
        )


def _row(case: Case, arena: Arena, backend: str) -> list[str]:
    logits = arena.logits
    batch = batch_of([case.text] * len(logits), backend)
    seconds = arena.race(
        {
            "apart": Contender(lambda: batch.draw(batch.process(logits))),
            "fused": Contender(lambda: batch.sample(logits)),
            "unwritten": Contender(lambda: batch.sample(logits, write=False)),
        }
    )
    expected = batch.draw(batch.process(arena.source.copy()))
    if not np.array_equal(batch.sample(arena.source.copy(), write=False), expected):
        raise SystemExit(f"sample(write=False) draws other tokens under chain {case.name}.")
    floors = seconds["unwritten"] / seconds["floor"]
    target = _UNWRITTEN_FLOORS.get(case.name) if len(logits) == LARGE.rows else None
    return [
        case.name,
        report.duration(seconds["apart"]),
        report.duration(seconds["fused"]),
        report.number(seconds["fused"] / seconds["floor"]),
        report.duration(seconds["unwritten"]),
        report.at_most(floors, target) if target else report.number(floors),
    ]
