"""`Batch.add` for the most expensive chains that the limits allow."""

import json
import random
import statistics
import string
import time
from collections.abc import Iterator

import numpy as np

import samplers
from benchmarks import report, workloads
from benchmarks.cases import HISTORY, SINGLE, Options
from samplers import limits
from samplers.batch import compiling
from samplers.chain import parser
from samplers.chain.cache import BoundedCache


def run(options: Options) -> Iterator[str]:
    logits = workloads.logits(SINGLE.vocab, 1)
    _measure("dry(0.8)", logits, options.backend)  # indexes the tokenizer and loads the kernels
    rows = []
    for name, text in _chains().items():
        times = [_measure(text, logits, options.backend) for _ in range(options.rounds)]
        added, processed = zip(*times, strict=True)
        rows.append(
            [
                name,
                f"{len(text.encode()):,}",
                report.at_most(statistics.median(added), 0.3),
                report.duration(statistics.median(processed)),
            ]
        )
    yield report.table(
        "`add` at the limits",
        "From text that no cache holds, with the SmolLM2 tokenizer already indexed.",
        ["Chain", "Bytes", "`add`, in seconds", "The first `process`"],
        rows,
    )


def _measure(text: str, logits: np.ndarray, backend: str) -> tuple[float, float]:
    parser._parsed = BoundedCache(limits.CACHE_BYTES)  # a first sight of the chain is what counts
    compiling._by_tokenizer.clear()
    batch = samplers.Batch(workloads.tokenizer(), backend)
    prompt, logits = workloads.history(HISTORY), logits.copy()
    start = time.perf_counter()
    batch.add(0, text, prompt=prompt)
    added = time.perf_counter()
    batch.process(logits)
    return added - start, time.perf_counter() - added


def _chains() -> dict[str, str]:
    rng = random.Random(0)
    count, length = limits.SEARCHES.most, limits.SEQUENCE

    def strings(start: str, alphabet: str = string.ascii_lowercase) -> list[str]:
        return [start + "".join(rng.choices(alphabet, k=length - len(start))) for _ in range(count)]

    def call(name: str, argument: str, entries: list) -> str:
        return f"{name}(0.5, {argument}={json.dumps(entries, ensure_ascii=False)})"

    def dry(breakers: list) -> str:
        return call("dry", "breakers", breakers)

    def xtc(protect: list) -> str:
        return call("xtc", "protect", protect)

    # A breaker costs one encoding for each of its prefixes with which some token ends.
    spaces, dashes = strings(" " * (length - 4)), strings("-" * (length - 4))
    emoji = "".join(map(chr, range(0x1F600, 0x1F640)))  # several tokens each
    common = list("etaoinsr ") + [a + b for a in " etaoinsrlcdumph" for b in "etaoinsrlcdumphg"]
    ids = [[rng.randrange(SINGLE.vocab) for _ in range(length)] for _ in range(count)]
    filling = (limits.TEXT_BYTES - len(xtc([]))) // len("0, ")
    share = count // limits.SAMPLERS
    return {
        "256 breakers of 64 letters": dry(strings("ing")),
        "256 breakers that start with 60 spaces": dry(spaces),
        "256 breakers that start with 60 dashes": dry(dashes),
        "256 breakers of 32 dashes and 32 emoji": dry(strings("-" * (length // 2), emoji)),
        "256 breakers of 64 token ids": dry(ids),
        "256 common strings as breakers": dry(common[:count]),
        "256 common strings, protected": xtc(common[:count]),
        "256 runs of spaces, protected": xtc(spaces),
        "256 KiB of protected ids": xtc([index % 10 for index in range(filling)]),
        "64 `dry` with 4 breakers of dashes each": " | ".join(
            dry(dashes[at : at + share]) for at in range(0, count, share)
        ),
        "64 `dry` that each break at 4 vowels": " | ".join([dry(list("eaio"))] * limits.SAMPLERS),
        "64 cuts by mass": " | ".join(["top_p(0.999)", "typical(0.999)"] * (limits.SAMPLERS // 2)),
        "256 breakers of dashes, and ids up to 256 KiB": " | ".join(
            [dry(dashes), xtc([index % 10 for index in range(filling - len(dry(dashes)) // 3 - 2)])]
        ),
    }
