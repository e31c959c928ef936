"""Other forms of the `cuda` kernel, made by patching the backend from outside."""

import contextlib
import re
from collections.abc import Iterator
from unittest import mock

import torch

from samplers.backends.cuda import driver, source

BARRIERS = "relaxed", "plain"

_RELAXED = re.compile(r"(void cluster_barrier\(\) \{)\s*asm volatile\(.*?\);\s*\}", re.DOTALL)
_PLAIN = r'\1 asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }'


def team_sizes() -> list[int]:
    """Return the sizes that this GPU, or else the emulator, can launch."""
    has_clusters = not torch.cuda.is_available() or torch.cuda.get_device_capability() >= (9, 0)
    return sorted(driver.TEAM_SIZES) if has_clusters else [1]


@contextlib.contextmanager
def variant(
    team_size: int | None = None, threads: int = source.THREADS, barrier: str = "relaxed"
) -> Iterator[None]:
    """Give this kernel to each `Batch` that starts and ends within the block."""
    files, launch = source.files, driver.Kernel.launch

    def checked_launch(kernel, launcher, teams, size):
        if size != team_size:  # too little scratch makes the host take a smaller one
            raise RuntimeError(f"a team of {size} was launched in place of {team_size}")
        launch(kernel, launcher, teams, size)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(source, "THREADS", threads))
        if barrier == "plain":
            stack.enter_context(mock.patch.object(source, "files", lambda *a: _plain(files(*a))))
        if team_size:
            methods = {"team_size": lambda kernel, teams: team_size, "launch": checked_launch}
            stack.enter_context(mock.patch.multiple(driver.Kernel, **methods))
        driver.kernel_for.cache_clear()
        stack.callback(driver.kernel_for.cache_clear)
        yield


def _plain(files: dict[str, str]) -> dict[str, str]:
    text, count = _RELAXED.subn(_PLAIN, files["device.cuh"])
    if count != 1:
        raise RuntimeError("the relaxed barrier was not found in device.cuh")
    return files | {"device.cuh": text}
