"""Prints, as JSON, what one step of `Batch.process` costs the host under the fake driver.

    python -m fake_gpu.steps BACKEND ROWS REPEATS

It uses only what every release has, so that it can measure an older one too.
"""

import collections
import json
import statistics
import sys
import time

import fake_gpu

DRIVER = fake_gpu.load_driver()

import torch  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

import samplers  # noqa: E402

VOCAB, HISTORY = 151_936, 4096
CHAINS = {
    "A": "temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)",
    "C": "repetition_penalty(1.1) | temperature(0.8) | typical(0.9) | min_p(0.05)",
}


class TorchCalls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += 1
        return op(*args, **(kwargs or {}))


def situations(chain, rows):
    """For each situation: what comes before the step, which is not timed, and the step."""
    batch, logits = samplers.Batch(), torch.empty(rows, VOCAB)
    for key in range(rows):
        batch.add(key, chain, prompt=[1] * HISTORY, seed=key)
    ends, tokens = torch.full((rows,), HISTORY), torch.ones(rows, HISTORY, dtype=torch.int64)
    held = samplers.History(tokens, prompt_ends=ends, ends=ends)
    keys = collections.deque(range(rows))

    def extend():
        for key in keys:
            batch.extend(key, [1])

    def replace():
        batch.remove(keys[0])
        batch.add(keys[0], chain, seed=0)

    def with_history():
        batch.process(logits, keys, history=held)

    return {
        "steady": (lambda: None, with_history),
        "after extend": (extend, lambda: batch.process(logits, keys)),
        "reordered": (keys.rotate, with_history),
        "one replaced": (replace, with_history),
    }


def seconds(before, step, repeats):
    times = []
    for _ in range(repeats):
        before()
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def counts(before, step):
    before()
    start = {name: fake_gpu.counter(DRIVER, name) for name in ("launches", "pointer_queries")}
    with TorchCalls() as calls:
        step()
    made = {name: fake_gpu.counter(DRIVER, name) - count for name, count in start.items()}
    return {**made, "torch_calls": calls.count}


def main(backend, rows, repeats):
    torch.set_num_threads(1)
    fake_gpu.pose_as_gpu(backend)
    results = collections.defaultdict(dict)
    for name, chain in CHAINS.items():
        for situation, calls in situations(chain, rows).items():
            seconds(*calls, repeats=3)  # compiles
            results[name][situation] = {"seconds": seconds(*calls, repeats), **counts(*calls)}
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
