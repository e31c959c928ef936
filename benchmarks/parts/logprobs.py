"""`samplers.logprobs`, forward and backward, beside torch's `log_softmax` and gather."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator

import torch
from torch.profiler import ProfilerActivity, profile

import samplers
from benchmarks import report, workloads
from benchmarks.cases import Options

_BATCH, _STEPS, _VOCAB, _ROUNDS = 8, 512, 49_152, 3
_CHAINS = {
    "temperature(0.8) | top_p(0.95)": 3,
    "dry(0.8, breakers=[]) | min_p(0.05)": None,
    "repetition_penalty(1.1) | min_p(0.05)": None,
}


def run(options: Options) -> Iterator[str]:
    rows = torch.from_numpy(workloads.logits(_VOCAB, 64).copy())
    logits = rows.repeat(_BATCH * _STEPS // len(rows), 1).reshape(_BATCH, _STEPS, -1)
    outputs = logits.requires_grad_().argmax(-1)
    ways = {"torch": lambda: logits.log_softmax(-1).gather(-1, outputs[..., None])}
    for chain in _CHAINS:
        ways[chain] = functools.partial(samplers.logprobs, logits, chain, outputs=outputs)
    passes = {name: functools.partial(_both_passes, way, logits) for name, way in ways.items()}
    peaks = {name: _peak_bytes(one) for name, one in passes.items()}
    rounds = [{name: _seconds(one) for name, one in passes.items()} for _ in range(_ROUNDS)]
    seconds = {name: statistics.median(one[name] for one in rounds) for name in passes}

    def ratios(chain: str) -> list[str]:
        found = (figures[chain] / figures["torch"] for figures in (seconds, peaks))
        target = _CHAINS[chain]
        return [report.at_most(one, target) if target else report.number(one) for one in found]

    yield report.table(
        f"`logprobs` at {_BATCH} × {_STEPS} × {_VOCAB:,}",
        f"Forward and backward on one thread, as ratios to `log_softmax` and gather, which take "
        f"{seconds['torch']:.1f} s and {peaks['torch'] / 2**30:.1f} GiB. Memory is the peak of "
        "torch's allocations, with the gradient.",
        ["Chain", "Time", "Memory"],
        [[f"`{chain}`", *ratios(chain)] for chain in _CHAINS],
    )


def _both_passes(forward: Callable[[], torch.Tensor], logits: torch.Tensor) -> None:
    torch.autograd.grad(forward().sum(), logits)


def _seconds(call: Callable[[], None]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _peak_bytes(call: Callable[[], None]) -> int:
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak
