"""Checks one backend against `array` on one device, and times it, for `samplers doctor`."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time
from typing import Any, NamedTuple

import numpy as np

from samplers import hooks
from samplers.arrays import Array, ops_for
from samplers.backends.faults import Fault
from samplers.batch import Batch, apply

CHAINS = (
    "temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)",
    "top_p(0.95)",
    "dry(0.8, breakers=[]) | min_p(0.05) | xtc(1) | temperature(1.2)",
)
TIME_LIMIT = 300  # seconds for a child process, which may have to compile for three dtypes
_ROWS, _HISTORY, _REPEATS = 16, 1024, 9


class Findings(NamedTuple):
    refusal: str = ""  # why the backend does not run
    is_broken: bool = False  # it refuses because it failed, and not because of the device's kind
    seconds: tuple[float, ...] = ()  # a row, for each of `CHAINS`
    agrees: tuple[bool, ...] = ()


def check(backend: str, device: str | None, vocab: int) -> Findings:
    """Return how a backend does on a torch device, or for None on NumPy's arrays."""
    rng = np.random.default_rng(0)
    logits = _logits(rng, device, vocab)
    xp, prompts = ops_for(logits), rng.integers(200, size=(_ROWS, _HISTORY)).tolist()
    for dtype in ("float32",) if xp.on_host else ("float32", "float16", "bfloat16"):
        if refusal := hooks.backends()[backend].refusal(xp, xp.astype(logits, dtype)):
            return Findings(refusal, isinstance(refusal, Fault))
    seconds, agrees = zip(*(_try(backend, chain, logits, prompts) for chain in CHAINS), strict=True)
    return Findings(seconds=seconds, agrees=agrees)


def check_in_child(backend: str, device: str, vocab: int) -> Findings:
    """Run `check` in a process of its own, which a kernel may crash or hang."""
    code = f"import json, {__name__} as own; print(json.dumps(own.check{backend, device, vocab}))"
    command = [sys.executable, "-c", code]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired:
        return Findings(f"did not finish its check in {TIME_LIMIT} seconds", is_broken=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        return Findings(f"crashed in its check ({cause})", is_broken=True)
    return Findings(*json.loads(done.stdout.splitlines()[-1]))


def _logits(rng: np.random.Generator, device: str | None, vocab: int) -> Array:
    # Like a model's logits, a few lead. Coarse values keep every cut clear of rounding.
    values = rng.normal(0, 2, (_ROWS, vocab))
    values[:, :64] += rng.exponential(4, (_ROWS, 64))
    logits = (values * 4).round().astype(np.float32) / 4
    if device is None:
        return logits
    import torch

    return torch.tensor(logits, device=device)


def _try(backend: str, chain: str, logits: Array, prompts: Any) -> tuple[float, bool]:
    """Return the median time for a row, and whether the result is that of `array`."""
    batch, times, xp = Batch(backend=backend), [], ops_for(logits)
    for row, prompt in enumerate(prompts):
        batch.add(row, chain, prompt=prompt, seed=row)
    for _ in range(_REPEATS):
        result = xp.copy(logits)
        float(result[0, 0])  # reading a value waits for the device
        start = time.perf_counter()
        float(batch.process(result)[0, 0])
        times.append(time.perf_counter() - start)
    expected = apply(logits, chain, prompts=prompts, seeds=range(_ROWS), backend="array")
    with xp.quiet():
        agrees = bool(((result == expected) | (abs(result - expected) < 1e-4)).all())
    return statistics.median(times) / _ROWS, agrees
