"""Median seconds per call, on the device or on the host. `prepare` is never timed."""

import statistics
import time
from collections.abc import Callable

import torch

Call = Callable[[], object]

_CYCLES_PER_SECOND = 2e9  # no less than a GPU's clock


class Clocks:
    def __init__(self, repeats: int) -> None:
        self._repeats = repeats

    def device(self, run: Call, prepare: Call) -> float:
        """The device is kept busy while a call is queued, so it never waits for the host."""
        head_start = 2 * self._on_host(run, prepare, repeats=3) + 5e-4
        seconds = []
        for _ in range(self._repeats):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(int(head_start * _CYCLES_PER_SECOND))
            prepare()
            start.record()
            run()
            end.record()
            end.synchronize()
            seconds.append(start.elapsed_time(end) / 1000)
        return statistics.median(seconds)

    def host(self, run: Call, prepare: Call) -> float:
        return self._on_host(run, prepare, 5 * self._repeats)

    def _on_host(self, run: Call, prepare: Call, repeats: int) -> float:
        seconds = []
        for _ in range(repeats):
            prepare()
            torch.cuda.synchronize()
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds)


class StoppedClocks:
    """For a dry run. They make each call once, and have no reading."""

    def device(self, run: Call, prepare: Call) -> float:
        prepare()
        run()
        return float("nan")

    host = device
