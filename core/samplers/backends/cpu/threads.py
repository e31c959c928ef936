"""A pool of our own. numba's `prange` crashes servers that fork or call from several threads."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


@functools.cache
def allowed() -> int:
    """Return how many threads the CPU affinity and `OMP_NUM_THREADS` allow."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(wanted) or cores) if wanted.isdecimal() else cores


def share(work: Callable[[], None], threads: int) -> None:
    """Call `work` here and on up to `threads - 1` others. Each call takes whatever is left."""
    helpers = []
    with contextlib.suppress(RuntimeError):  # no thread can start, as during interpreter shutdown
        for _ in range(threads - 1):
            helpers.append(_pool().submit(work))
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(allowed() - 1, "samplers")


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=allowed.cache_clear)
