"""Logits and a token history: real ones if they were brought along, or else made up."""

import functools
from typing import NamedTuple

import numpy as np

from benchmarks import workloads
from benchmarks.gpu.environment import SAMPLE

_ROWS = 64
_HISTORY = 4096


class Inputs(NamedTuple):
    logits: np.ndarray
    history: np.ndarray
    origin: str


def save_sample() -> str:
    """Copies a little of what `ci/bench` has cached, and says what came of it."""
    names = f"logits-{workloads.REAL_VOCAB}.npy", "history.npy"
    if not all((workloads.cache_dir() / name).exists() for name in names):
        return "No real logits were copied, as none are cached. `ci/bench chains` makes them."
    logits = workloads.logits(workloads.LARGE_VOCAB, _ROWS).astype(np.float16)
    np.savez(SAMPLE, logits=logits, history=workloads.history(_HISTORY))
    return f"Real logits are in {SAMPLE}."


@functools.cache
def load(vocab: int) -> Inputs:
    rng = np.random.default_rng(0)
    if not SAMPLE.exists():
        return Inputs(_made_up_logits(rng, vocab), _made_up_history(rng, vocab), "synthetic")
    with np.load(SAMPLE) as sample:
        logits, history = sample["logits"][:, :vocab], sample["history"] % vocab
    # Noise within the rounding error undoes the ties that float16 made.
    noise = rng.uniform(-0.5, 0.5, logits.shape) * np.spacing(logits)
    origin = f"real, from {workloads.MODEL}, with a widened tail and stored as float16"
    return Inputs((logits + noise).astype(np.float32), history, origin)


def _made_up_logits(rng: np.random.Generator, vocab: int) -> np.ndarray:
    """A power law over the ranks, steep in some rows and shallow in others."""
    slopes = rng.uniform(1.2, 2.6, (_ROWS, 1))
    by_rank = 20 - slopes * np.log(np.arange(1, vocab + 1)) + rng.normal(0, 0.5, (_ROWS, vocab))
    return rng.permuted(by_rank, axis=1).astype(np.float32)


def _made_up_history(rng: np.random.Generator, vocab: int) -> np.ndarray:
    tokens = rng.zipf(1.2, _HISTORY) % vocab
    tokens[-4:] = tokens[-40:-36]  # a repeated phrase gives DRY work to do
    return tokens
