"""Runs the `cuda` backend on a CPU: its real launcher, and its real kernel compiled by g++.

`ci/emulate` puts `site/` on the path, which replaces the two modules that need a GPU with `gpu.py`
and `nvrtc.py`. The launcher then finds `driver.cpp` as `libcuda.so.1`. That runs each thread as a
fiber, in a shuffled order and with poisoned shared memory. It cannot check the inline PTX of
`device.cuh`, the real driver, or speed.

    EMULATED_SANITIZER        "address" or "thread". `ci/emulate` loads that library first
    EMULATED_MULTIPROCESSORS  4 unless set, so one row gets a team of 4 and three get a block each
"""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
SANITIZER = os.environ.get("EMULATED_SANITIZER", "")
# The fibers switch stacks behind the back of the checks that these turn off.
FLAGS = "-std=c++17 -shared -fPIC -g1 -U_FORTIFY_SOURCE -fcf-protection=none".split()  # noqa: SIM905


def digest():
    """Changes with anything that goes into what the emulator compiles."""
    texts = [path.read_bytes() for path in sorted(HERE.glob("*.*"))]
    return hashlib.sha256(b"".join([SANITIZER.encode(), *texts])).hexdigest()[:16]


def compiled(*arguments):
    """The shared library that g++ makes of these arguments."""
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", *FLAGS, *map(str, arguments), "-o", f"{folder}/out.so"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr[:4000].replace("\n", " "))
        return Path(folder, "out.so").read_bytes()


@functools.cache
def driver():
    """Load the driver. Whatever opens `libcuda.so.1` afterwards gets it."""
    checks = ["-DCHECKS_RACES"] if SANITIZER == "thread" else []
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        sources = HERE / "driver.cpp", HERE / "fibers.cpp"
        file.write(compiled("-O2", "-Wl,-soname,libcuda.so.1", *checks, *sources))
        file.flush()
        library = ctypes.CDLL(file.name, ctypes.RTLD_GLOBAL)
    multiprocessors = int(os.environ.get("EMULATED_MULTIPROCESSORS", "4"))
    ctypes.c_int.in_dll(library, "emulated_multiprocessors").value = multiprocessors
    return library


def variable(name):
    """One of the driver's `emulated_` integers, whose `value` can be read and set."""
    return ctypes.c_int.in_dll(driver(), f"emulated_{name}")
