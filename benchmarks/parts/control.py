"""What `when`, `thinking_budget` and `stop_loops` add to a step."""

import functools
from collections.abc import Iterator

import numpy as np

import samplers
from benchmarks import report, workloads
from benchmarks.cases import LARGE, Options
from benchmarks.timing import Arena, Contender

_THOUGHT, _ANSWER = "min_p(0.05) | temperature(1.2)", "top_p(0.8) | temperature(0.7)"
_GUARDS = "thinking_budget(1000000)", "stop_loops()"
_TARGETS = {4_096: 1.1, 131_072: 1.3}


def run(options: Options) -> Iterator[str]:
    arena, rows = Arena(LARGE, options.rounds), []
    for length, target in _TARGETS.items():
        branches = [_ANSWER if row % 2 else _THOUGHT for row in range(LARGE.rows)]
        chains = {
            "branches": branches,
            "when": [f"when(thinking(), {_THOUGHT}, otherwise={_ANSWER})"] * LARGE.rows,
            **{guard: [guard] * LARGE.rows for guard in _GUARDS},
        }
        seconds = arena.race({n: _step(arena, own, length, options) for n, own in chains.items()})
        ratio = report.at_most(seconds["when"] / seconds["branches"], target)
        floors = [report.at_most(seconds[guard] / seconds["floor"], 0.25) for guard in _GUARDS]
        rows.append([f"{length:,}", ratio, *floors])
    yield report.table(
        f"Conditions at {LARGE}",
        "`process`, with a new token in each row at every step. The marker starts the history, and "
        "half of the rows think. `when` is a ratio to its branches alone. The other two force "
        "nothing, and are in floors.",
        ["History", "`when`", "`thinking_budget`", "`stop_loops`"],
        rows,
    )


def _step(arena: Arena, chains: list[str], length: int, options: Options) -> Contender:
    tokenizer, text = workloads.large_tokenizer(), workloads.history(length)
    batch, rng = samplers.Batch(tokenizer, options.backend), np.random.default_rng(0)
    for row, chain in enumerate(chains):
        marker = tokenizer.encode("</think>" if row % 2 else "<think>", add_special_tokens=False)
        batch.add(row, chain, prompt=marker, output=text)
    return Contender(
        functools.partial(batch.process, arena.logits),
        lambda: batch.extend_all(rng.choice(text, len(chains)).tolist()),
    )
