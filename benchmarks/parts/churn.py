"""The host's work while requests come, go and move, on rows so short that it shows."""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks import report, workloads
from benchmarks.cases import CASES, Options
from benchmarks.timing import Contender
from samplers import Batch

_VOCAB, _PROMPT, _IN_TURN = 16, 16, 64
_CHAINS = [case.text for case in CASES]


def run(options: Options) -> Iterator[str]:
    sizes = 256, 1024
    columns = [_ratios(requests, options) for requests in sizes]
    yield report.table(
        "Requests that come, go and move",
        f"Rows of {_VOCAB} logits and prompts of {_PROMPT} tokens, with chains A to F in turn. "
        "Each cell has the time, the time that it is set against, and their ratio.",
        ["", *(f"{requests:,} requests" for requests in sizes)],
        [[name, *(column[name] for column in columns)] for name in columns[0]],
    )


def _ratios(requests: int, options: Options) -> dict[str, str]:
    dice, prompt = random.Random(0), (workloads.history(_PROMPT) % _VOCAB).tolist()
    source = np.random.default_rng(0).normal(0, 2, (requests, _VOCAB)).astype(np.float32)
    logits, batch, keys = source.copy(), Batch(backend=options.backend), list(range(requests))
    new_keys, chains = itertools.count(requests), itertools.cycle(_CHAINS)
    for key in keys:
        batch.add(key, next(chains), prompt=prompt, seed=key)
    rows, tokens = list(logits[:_IN_TURN, None]), [1] * requests

    def restore() -> None:
        np.copyto(logits, source)

    def replace_and_reorder() -> None:
        batch.remove(keys[0])
        keys[0] = next(new_keys)
        batch.add(keys[0], next(chains), prompt=prompt, seed=0)
        dice.shuffle(keys)
        restore()

    def one_row_calls(order: Callable[[], list[int]]) -> Contender:
        def calls() -> None:
            for row, key in zip(rows, order(), strict=True):
                batch.process(row, [key])

        return Contender(calls, restore)

    def rewind() -> None:
        for key in keys:
            batch.rewind(key, 0)

    def extend() -> None:
        for key in keys:
            batch.extend(key, [1])

    def add_and_remove() -> None:
        for _ in rows:
            batch.add("passing", next(chains), prompt=prompt, seed=0)
            batch.remove("passing")

    # Each of the requests has its turn at being the same one, so that both sides run all chains.
    same = itertools.cycle(range(_IN_TURN))
    seconds = _race(
        {
            "steady": Contender(lambda: batch.process(logits, keys), restore),
            "changed": Contender(lambda: batch.process(logits, keys), replace_and_reorder),
            "same": one_row_calls(lambda: [keys[next(same)]] * _IN_TURN),
            "in turn": one_row_calls(lambda: keys[:_IN_TURN]),
            "add": Contender(add_and_remove),
            "extend": Contender(extend, rewind),
            "extend_all": Contender(lambda: batch.extend_all(tokens, keys), rewind),
        },
        after_each=rewind,
        rounds=3 * options.rounds,
    )

    def cell(ours: str, theirs: str, target: float, calls: int = 1) -> str:
        times = " / ".join(report.duration(seconds[name] / calls) for name in (ours, theirs))
        return f"{times} = {report.at_most(seconds[ours] / seconds[theirs], target)}"

    return {
        "A step after one request is replaced and the rows are reordered, over a steady step": cell(
            "changed", "steady", 1.5
        ),
        f"One-row calls for {_IN_TURN} requests in turn, over calls for one request": cell(
            "in turn", "same", 2, _IN_TURN
        ),
        "`extend_all`, over a loop of `extend`": cell("extend_all", "extend", 0.2),
        "`add` and `remove` of chain text seen before, over a one-row step": cell(
            "add", "same", 15, _IN_TURN
        ),
    }


def _race(
    contenders: dict[str, Contender], after_each: Callable[[], None], rounds: int
) -> dict[str, float]:
    """Return each contender's median time. They take turns, of several calls each."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _, (name, (call, prepare)) in itertools.product(range(rounds), contenders.items()):
        for _ in range(15):
            prepare()
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
        after_each()
    return {name: statistics.median(found) for name, found in times.items()}
