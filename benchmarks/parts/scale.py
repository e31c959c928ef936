"""Time and memory at ten times the usual size and more, in each direction."""

import statistics
import time
import tracemalloc
from collections.abc import Iterator

import numpy as np

from benchmarks import report, workloads
from benchmarks.cases import CASES, HISTORY, LARGE, Options, batch_of
from benchmarks.processes import call_afresh

USUAL = LARGE.rows, HISTORY, LARGE.vocab
# Rows, history and vocabulary, and by how much the work grows.
LARGER = {
    "batch 640": ((640, HISTORY, LARGE.vocab), 10),
    "history 131,072": ((LARGE.rows, 32 * HISTORY, LARGE.vocab), 32),
    "vocabulary 1,519,360": ((LARGE.rows, HISTORY, 10 * LARGE.vocab), 10),
}
_CHAINS = [case.text for case in CASES]


def run(options: Options) -> Iterator[str]:
    def measured(size: tuple[int, int, int]) -> list[float]:
        return call_afresh(measure, options.backend, options.rounds, *size)

    seconds, _, peak = usual = measured(USUAL)
    rows = [["usual", "1", report.duration(seconds), "", "", _mebibytes(peak), ""]]
    for name, (size, work) in LARGER.items():
        seconds, _, peak = larger = measured(size)
        slower, floors, more = np.divide(larger, usual)
        times = report.duration(seconds), report.number(floors), report.at_most(slower, work)
        rows.append([name, str(work), *times, _mebibytes(peak), report.at_most(more, work)])
    yield report.table(
        "Scale",
        f"`process` on one thread, with chains A to F taking turns in the rows. The usual size is "
        f"{LARGE}, with {HISTORY:,} tokens of history. Memory is the peak that `tracemalloc` sees "
        "over `add` and `process`, without the logits.",
        ["Size", "× work", "Time", "× floor", "× time", "Memory", "× memory"],
        rows,
    )


def measure(backend: str, rounds: int, rows: int, history: int, vocab: int) -> list[float]:
    """Seconds for a step and for the floor, and bytes. It needs a process with no scratch yet."""
    source, chains = _logits(rows, vocab), [_CHAINS[row % len(_CHAINS)] for row in range(rows)]
    logits = source.copy()
    batch_of(chains, backend).process(source[:, :64].copy())  # loads the kernels
    tracemalloc.start()
    batch = batch_of(chains, backend, history)
    batch.process(logits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = [[], []]
    for _ in range(rounds):
        for found, call in zip(times, [batch.process, lambda x: np.negative(x, x)], strict=True):
            np.copyto(logits, source)
            start = time.perf_counter()
            call(logits)
            found.append(time.perf_counter() - start)
    return [*map(statistics.median, times), peak]


def _logits(rows: int, vocab: int) -> np.ndarray:
    """A larger vocabulary repeats the tail."""
    usual = workloads.logits(LARGE.vocab, rows)
    tail = np.resize(np.arange(workloads.REAL_VOCAB, LARGE.vocab), vocab - LARGE.vocab)
    return np.concatenate([usual, usual[:, tail]], axis=1)


def _mebibytes(size: float) -> str:
    return f"{report.number(size / 2**20)} MiB"
