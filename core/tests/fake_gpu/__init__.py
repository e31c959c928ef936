"""Lets the host's half of a GPU step run with no GPU: real Triton and a fake driver.

It replaces the driver for good, so it needs a process of its own.
"""

import ctypes
import os
import subprocess
import tempfile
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


def pose_as_gpu() -> None:
    """Send CPU tensors down the `triton` backend's path for a device. No result is real."""
    import torch
    import triton
    from triton.backends.nvidia.driver import CudaDriver

    from samplers import backends, hooks
    from samplers.arrays import ops_for

    driver = CudaDriver()
    driver.get_current_device = lambda: 0
    driver.get_current_stream = lambda device: 0
    driver.get_device_capability = lambda device: (9, 0)
    triton.runtime.driver.set_active(driver)
    backends.choose = lambda *_: hooks.backends()["triton"]  # skips the self-check
    ops_for(torch.zeros(1)).on_host = False
