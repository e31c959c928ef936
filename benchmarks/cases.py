"""What is measured: the shapes of the logits, the chains, and the targets for each pair."""

from collections.abc import Sequence
from typing import NamedTuple

import samplers
from benchmarks import workloads

HISTORY = 4096


class Shape(NamedTuple):
    vocab: int
    rows: int
    inputs: int = 1  # a time is the mean over this many different batches

    def __str__(self) -> str:
        return f"{self.vocab:,} × {self.rows}"


SINGLE = Shape(workloads.REAL_VOCAB, 1, inputs=16)
MEDIUM = Shape(workloads.REAL_VOCAB, 64)
LARGE = Shape(workloads.LARGE_VOCAB, 64)


class Targets(NamedTuple):
    """At most so many floors; at least so many times as fast as a peer, or None to leave it out."""

    floors: float
    llamacpp: float | None
    transformers: float | None


class Case(NamedTuple):
    name: str
    text: str
    single: Targets
    large: Targets


CASES = [
    Case(
        "A",
        "temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)",
        Targets(5, 5, 100),
        Targets(2.2, 4.5, 120),
    ),
    Case("B", "top_p(0.95)", Targets(7, 20, 100), Targets(3.5, 30, 150)),
    Case(
        "C",
        "repetition_penalty(1.1) | temperature(0.8) | typical(0.9) | min_p(0.05)",
        Targets(9, 100, 120),
        Targets(3.5, 150, 200),
    ),
    Case("D1", "no_repeat_ngram(3)", Targets(2.5, None, 15), Targets(0.25, None, 100)),
    Case("D2", "dry(0.8, breakers=[])", Targets(2.5, 20, None), Targets(0.25, 100, None)),
    Case("E", "temperature(3) | top_p(0.95)", Targets(14, 60, 80), Targets(6.5, 50, 80)),
    Case(
        "F",
        "dry(0.8, breakers=[]) | min_p(0.05) | xtc(1) | temperature(1.2)",
        Targets(5, 15, None),
        Targets(2.2, 15, None),
    ),
]


class Options(NamedTuple):
    """What the command line chose."""

    backend: str
    cases: Sequence[Case]
    rounds: int
    peers: bool


def batch_of(chains: Sequence[str], backend: str, length: int = HISTORY) -> samplers.Batch:
    """A request for each chain, keyed by its row. The history's last token is its output."""
    history = workloads.history(length)
    batch = samplers.Batch(backend=backend)
    for row, chain in enumerate(chains):
        batch.add(row, chain, prompt=history[:-1], output=history[-1:], seed=row)
    return batch
