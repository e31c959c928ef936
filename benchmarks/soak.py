"""A million steps of one `Batch`, with requests coming and going. Fails if its memory grows.

    python -m benchmarks.soak [--steps N] [--backend NAME]

It reads the resident size, without mapped files and with swap, from /proc, and so needs Linux.
"""

import argparse
import gc
import os
import random
import re
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.random_chains import random_chain
from benchmarks.schemas import byte_tokenizer
from samplers import Ban, Batch

_READINGS = 20
_WARM_UP = 4  # readings, during which the caches fill
_MOST_BYTES, _MOST_BLOCKS = 2 * 2**20, 5000  # of growth after that
_MOST_REQUESTS = 8
_USUAL = "dry(0.8) | min_p(0.05) | xtc(0.5) | temperature(1.2)"


class Traffic:
    """Requests that arrive, run for a while, now and then go back, and leave."""

    def __init__(self, backend: str | None) -> None:
        tokenizer = byte_tokenizer()
        self._batch, self._end = Batch(tokenizer, backend), tokenizer.eos_token_id
        self._logits = np.random.default_rng(0).normal(0, 2, (1000, len(tokenizer))).astype("f4")
        self._dice = random.Random(0)
        self._lengths: dict[int, int] = {}
        self.requests = 0
        self._fill_the_tokenizers_cache()

    def _fill_the_tokenizers_cache(self) -> None:
        """It keeps 10,000 words for each thread, which would pass for a leak until it is full."""
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        for start in range(10**9, 10**9 + 10_000, 1000):
            self._batch.add(0, Ban([str(word) for word in range(start, start + 1000)]))
            self._batch.remove(0)

    def step(self) -> None:
        dice, lengths = self._dice, self._lengths
        if not lengths or (len(lengths) < _MOST_REQUESTS and dice.random() < 0.1):
            self._add()
        start = dice.randrange(len(self._logits) - len(lengths))
        tokens = self._batch.sample(self._logits[start : start + len(lengths)].copy())
        for key, token in zip(list(lengths), tokens.tolist(), strict=True):
            chance = dice.random()
            if token == self._end or chance < 0.01:
                self._batch.remove(key)
                del lengths[key]
            elif chance < 0.02:
                lengths[key] = max(lengths[key] - 4, 0)
                self._batch.rewind(key, lengths[key])
            else:
                lengths[key] += 1
                self._batch.extend(key, [token])

    def _add(self) -> None:
        self.requests += 1
        prompt = self._dice.randbytes(self._dice.randrange(500))
        self._batch.add(self.requests, self._chain(), prompt=prompt, seed=self.requests)
        self._lengths[self.requests] = 0

    def _chain(self) -> str:
        """Most are new, as are their texts, so that a cache without a bound would show."""
        dice, number, text = self._dice, self.requests, f'"{self.requests}"'
        if dice.random() < 0.02:
            return f'json_schema({{"enum": ["yes", {number}]}}) | top_k(5)'
        return dice.choice(
            [
                _USUAL,
                random_chain(number),
                f"log_sequence() | {random_chain(number)} | log_logits()",
                f"no_repeat_ngram(3) | mirostat({dice.uniform(2, 6)})",
                f"min_length(20) | min_p(0.05) | adaptive_p({dice.random()})",
                f"dry(1, breakers=[{text}]) | ban([{text}]) | logit_bias({{{text}: 1}})",
            ]
        )


def _memory() -> tuple[int, int]:
    """Python's count of its own blocks shows a leak that is too small for the resident size."""
    gc.collect()
    # Not mapped files: a busy system takes their pages back, which would hide a leak.
    sizes = re.findall(r"(?:RssAnon|VmSwap):\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * sum(map(int, sizes)), sys.getallocatedblocks()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--backend")
    options = parser.parse_args()
    traffic, readings, began = Traffic(options.backend), [], time.perf_counter()
    steps = options.steps // _READINGS
    print("| Steps | Requests | Resident MiB | Python's blocks | Seconds |\n" + "| --- " * 5 + "|")
    for number in range(1, _READINGS + 1):
        for _ in range(steps):
            traffic.step()
        resident, blocks = _memory()
        readings.append((resident, blocks))
        cells = f"{number * steps:,} | {traffic.requests:,} | {resident / 2**20:.1f} | {blocks:,}"
        print(f"| {cells} | {time.perf_counter() - began:.0f} |", flush=True)
    # Medians, since a reading also depends on the requests that happen to be running.
    early, late = readings[_WARM_UP - 1 : _WARM_UP + 2], readings[-3:]
    resident, blocks = np.median(late, axis=0) - np.median(early, axis=0)
    is_flat = resident <= _MOST_BYTES and blocks <= _MOST_BLOCKS
    print(
        f"\nGrowth after the warm-up: {resident / 2**20:.2f} MiB (at most {_MOST_BYTES // 2**20}) "
        f"and {blocks:,.0f} blocks (at most {_MOST_BLOCKS:,}): {'flat' if is_flat else 'NOT FLAT'}."
    )
    return 0 if is_flat else 1


if __name__ == "__main__":
    sys.exit(main())
