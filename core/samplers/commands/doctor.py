"""`samplers doctor`: what is installed, whether it works, and how fast it is on this machine."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import platform
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from samplers import backends, hooks
from samplers.arrays import ops_for
from samplers.batch import Batch, apply
from samplers.chain.registry import known_samplers
from samplers.errors import BackendWarning, SamplerError
from samplers.toolkit.command_line.generating import default_engine

_PACKAGES = ("samplers", "numpy", "numba", "torch", "triton")
_CHAINS = (
    "temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)",
    "top_p(0.95)",
    "dry(0.8, breakers=[]) | min_p(0.05) | xtc(1) | temperature(1.2)",
)
_ROWS, _VOCAB, _HISTORY, _REPEATS = 16, 151_936, 1024, 9


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """List plugins, engines and backends, check them, and time a few chains on this machine."""
    return _run


def _run(options: argparse.Namespace) -> None:
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    print("Packages:", ", ".join(map(_with_version, _PACKAGES)))
    engines = sorted(hooks.engines(), key=lambda name: name != default_engine())
    print("Engines:", ", ".join(map(_with_version, engines)) or "none")
    for collect in known_samplers, hooks.backends, hooks.dialects, hooks.commands:
        collect()
    loaded, faults = hooks.plugins()
    print("Plugins:", ", ".join(loaded), *(f"\n  {fault}" for fault in faults))
    for name, place in _devices().items():
        print(f"\n{name}")
        faults += _examine(place)
    if faults:
        raise SamplerError(f"Faults found: {len(faults)}. {faults[0]}")


def _with_version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} (not installed)"


def _devices() -> dict[str, Callable[[Any], Any]]:
    """For each device, a function that copies a NumPy array to it."""
    devices: dict[str, Callable[[Any], Any]] = {"CPU": np.array}
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            name = f"{torch.cuda.get_device_name()} (cuda:{torch.cuda.current_device()})"
            devices[name] = lambda values: torch.tensor(values, device="cuda")
    return devices


def _examine(place: Callable[[Any], Any]) -> list[str]:
    """Print what each backend does on one device, and return the faults."""
    rng = np.random.default_rng(0)
    # Like a model's logits, a few lead. Coarse values keep every cut clear of rounding.
    values = rng.normal(0, 2, (_ROWS, _VOCAB))
    values[:, :64] += rng.exponential(4, (_ROWS, 64))
    logits = place((values * 4).round().astype(np.float32) / 4)
    prompts = rng.integers(200, size=(_ROWS, _HISTORY)).tolist()
    xp = ops_for(logits)
    with warnings.catch_warnings(record=True) as caught:  # the self-check reports by a warning
        warnings.simplefilter("always")
        refusals = {name: one.refusal(xp, logits) for name, one in hooks.backends().items()}
        for dtype in () if xp.on_host else ("float16", "bfloat16"):  # each has its own kernels
            backends.choose(None, xp, xp.astype(logits, dtype))
    faults = [str(one.message) for one in caught if one.category is BackendWarning]
    default = backends.choose(None, xp, logits)
    for name, refusal in refusals.items():
        if refusal:
            print(f"  {name}: not used; it {refusal}")
            continue
        print(f"  {name}{' (default)' if hooks.backends()[name] is default else ''}", flush=True)
        for chain in _CHAINS:
            seconds, result = _time(name, chain, logits, prompts)
            expected = apply(logits, chain, prompts=prompts, seeds=range(_ROWS), backend="array")
            with xp.quiet():
                agrees = bool(((result == expected) | (abs(result - expected) < 1e-4)).all())
            faults += [] if agrees else [f"The {name} backend disagrees with array on {chain}"]
            print(
                f"    {seconds * 1e6 / _ROWS:8.1f} μs a row  {'ok' if agrees else 'WRONG'}  {chain}"
            )
    return faults


def _time(backend: str, chain: str, logits: Any, prompts: Any) -> tuple[float, Any]:
    batch, times, xp = Batch(backend=backend), [], ops_for(logits)
    for row, prompt in enumerate(prompts):
        batch.add(row, chain, prompt=prompt, seed=row)
    for _ in range(_REPEATS):
        result = xp.copy(logits)
        float(result[0, 0])  # reading a value waits for the device
        start = time.perf_counter()
        float(batch.process(result)[0, 0])
        times.append(time.perf_counter() - start)
    return statistics.median(times), result
