"""Times several contenders on the same buffer, under the same conditions."""

import gc
import statistics
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np

from benchmarks import workloads
from benchmarks.cases import Shape

_TURN = 0.03  # seconds; a fast contender repeats, so that its median is not a cold call
_CACHE_LINE = 64


class Contender(NamedTuple):
    run: Callable[[], object]
    prepare: Callable[[], object] = lambda: None  # before each run, not timed


class Arena:
    """Real logits, and the one buffer, `logits`, in which every contender finds them."""

    def __init__(self, shape: Shape, rounds: int, threads: int = 1, turn: float = _TURN) -> None:
        rows = workloads.logits(shape.vocab, shape.rows * shape.inputs)
        self.inputs = rows.reshape(shape.inputs, shape.rows, shape.vocab)
        self.logits = _aligned_like(self.inputs[0])
        self.source = self.inputs[0]  # what the next run is given, for `prepare` to convert
        self._rounds, self._threads, self._turn = rounds, threads, turn

    def race(self, contenders: Mapping[Hashable, Contender]) -> dict[Hashable, float]:
        """Seconds per call of each contender, and of the "floor".

        The contenders take turns, so that a drift in the machine's speed reaches them all. The
        logits are restored before every call, outside the timed region. A time is the mean, over
        the inputs, of the median for each.

        The floor is the fastest of several ways to read and write every logit once, in place.
        """
        with ThreadPoolExecutor(self._threads) as pool:
            floors = self._floors(pool)
            seconds = self._take_turns({**contenders, **floors})
        floor = min(seconds.pop(name) for name in floors)
        return {**seconds, "floor": floor}

    def _take_turns(self, contenders: Mapping[Hashable, Contender]) -> dict[Hashable, float]:
        times = {name: [[] for _ in self.inputs] for name in contenders}
        for contender in contenders.values():
            self._time(contender, self.inputs[0])  # compiles and plans
        gc.disable()
        try:
            for _ in range(self._rounds):
                for name, contender in contenders.items():
                    end = time.perf_counter() + self._turn
                    while time.perf_counter() < end:
                        for source, found in zip(self.inputs, times[name], strict=True):
                            found.append(self._time(contender, source))
        finally:
            gc.enable()
        return {name: statistics.mean(map(statistics.median, times[name])) for name in times}

    def _time(self, contender: Contender, source: np.ndarray) -> float:
        run, prepare = contender
        self.source = source
        prepare()
        np.copyto(self.logits, source)
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    def _floors(self, pool: ThreadPoolExecutor) -> dict[str, Contender]:
        mine, *others = np.array_split(self.logits.reshape(-1), self._threads)

        def shared_out(negate: Callable[[np.ndarray], object]) -> Contender:
            def run() -> None:
                running = [pool.submit(negate, part) for part in others]
                negate(mine)
                for future in running:
                    future.result()

            return Contender(run if others else lambda: negate(mine))

        return {
            "floor by numba": shared_out(_negate),
            "floor by NumPy": shared_out(lambda values: np.negative(values, values)),
        }


@numba.njit(nogil=True)
def _negate(values):
    for index in range(len(values)):
        values[index] = -values[index]


def _aligned_like(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as an engine's logits do."""
    memory = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    aligned = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    aligned[...] = array
    return aligned
