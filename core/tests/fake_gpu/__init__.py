"""Lets the host's half of a GPU step run with no GPU: the real launchers and a fake driver.

It replaces the driver for good, so it needs a process of its own.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path


def load_driver() -> ctypes.CDLL:
    """Build and load the fake `libcuda.so.1`. Whatever opens that name afterwards gets it."""
    folder = tempfile.mkdtemp(prefix="fake-cuda-")
    library, source = f"{folder}/libcuda.so.1", Path(__file__).with_name("fake_cuda.c")
    flags = ["-O2", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    os.symlink(library, f"{folder}/libcuda.so")  # the name by which Triton 3.5 links to it
    os.environ["TRITON_LIBCUDA_PATH"] = folder
    return ctypes.CDLL(library, ctypes.RTLD_GLOBAL)


def counter(driver: ctypes.CDLL, name: str) -> int:
    return ctypes.c_long.in_dll(driver, f"fake_{name}").value


def pose_as_gpu(backend: str) -> None:
    """Send CPU tensors down a GPU backend's path for a device. No result is real."""
    import torch

    from samplers import backends, hooks
    from samplers.arrays import ops_for

    {"triton": _prepare_triton, "cuda": _prepare_cuda}[backend]()
    backends.choose = lambda *_: hooks.backends()[backend]  # skips the self-check
    ops_for(torch.zeros(1)).on_host = False


def _prepare_triton() -> None:
    import triton
    from triton.backends.nvidia.driver import CudaDriver

    driver = CudaDriver()
    driver.get_current_device = lambda: 0
    driver.get_current_stream = lambda device: 0
    driver.get_device_capability = lambda device: (9, 0)
    triton.runtime.driver.set_active(driver)


def _prepare_cuda() -> None:
    from samplers.backends.cuda import cache, gpu

    cache.machine_code = lambda files, architecture: b""
    gpu.current_stream = lambda index: 0


def measure(backend: str, rows: int, repeats: int, paths: Sequence[object] = ()) -> dict:
    """Return what `fake_gpu.steps` finds in a new process, with `paths` first on its path."""
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    variables["PYTHONPATH"] = os.pathsep.join(map(str, [*paths, Path(__file__).parents[1]]))
    command = [sys.executable, "-m", "fake_gpu.steps", backend, str(rows), str(repeats)]
    return json.loads(subprocess.check_output(command, env=variables))
