"""Loads the kernel into a device, and launches it, through the CUDA driver's C interface."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from samplers.backends.cuda import cache, gpu, source
from samplers.errors import SamplerError

TEAM_SIZES = 8, 4, 2, 1

# The driver's numbers for attributes of a device, of a function and of a launch.
_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76
_MOST_SHARED_BYTES = 8
_CLUSTER_SIZE = 4

_Handle = ctypes.c_void_p
_IGNORED = ctypes.byref(_Handle())  # for an answer that nothing reads


class _Attribute(ctypes.Structure):
    """The driver's `CUlaunchAttribute` struct."""

    _fields_ = (("id", ctypes.c_uint64), ("value", ctypes.c_uint32 * 16))


class _Config(ctypes.Structure):
    """The driver's `CUlaunchConfig` struct."""

    _fields_ = (
        ("blocks", ctypes.c_uint32),
        ("blocks_y_and_z", ctypes.c_uint32 * 2),
        ("threads", ctypes.c_uint32 * 3),
        ("shared_bytes", ctypes.c_uint32),
        ("stream", _Handle),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", ctypes.c_uint32),
    )


class Kernel:
    """The kernel for one device and one kind of rows."""

    def __init__(self, index: int, dtype: str, is_aligned: bool) -> None:
        self._index, device = index, _ask(ctypes.c_int, "cuDeviceGet", index)
        major, minor, multiprocessors = (
            _ask(ctypes.c_int, "cuDeviceGetAttribute", attribute, device).value
            for attribute in (_MAJOR, _MINOR, _MULTIPROCESSORS)
        )
        if major < 8:
            raise SamplerError(f"it needs a GPU from sm_80 on, and this is sm_{major}{minor}")
        code = cache.machine_code(source.files(dtype, is_aligned), f"sm_{major}{minor}")
        self._context = _ask(_Handle, "cuDevicePrimaryCtxRetain", device)  # the one that torch uses
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            module = _ask(_Handle, "cuModuleLoadData", code)
            self._function = _ask(_Handle, "cuModuleGetFunction", module, source.KERNEL.encode())
            _call("cuFuncSetAttribute", self._function, _MOST_SHARED_BYTES, source.SHARED_BYTES)
            # For each size of team, how many teams can run at once.
            self.capacity = {size: self._clusters(size) for size in TEAM_SIZES[:-1] if major >= 9}
            self.capacity[1] = multiprocessors
        finally:
            _ask(_Handle, "cuCtxPopCurrent_v2")

    def team_size(self, teams: int) -> int:
        """Return the largest size at which so many teams all run at once, or else 1."""
        for size, capacity in self.capacity.items():
            if teams <= capacity:
                return size
        return 1

    def launch(self, launcher: Launcher, teams: int, team_size: int) -> None:
        """Queue the kernel on the device's current stream."""
        config, library = launcher.config(teams, team_size), _library()
        config.stream = gpu.current_stream(self._index)
        # This thread may have another device's context, or none yet.
        if error := library.cuCtxPushCurrent_v2(self._context):
            _check("cuCtxPushCurrent_v2", error)
        try:
            error = library.cuLaunchKernelEx(
                launcher.address, self._function, launcher.pointers, None
            )
        finally:
            library.cuCtxPopCurrent_v2(_IGNORED)
        if error:
            _check("cuLaunchKernelEx", error)

    def _clusters(self, size: int) -> int:
        config = ctypes.byref(Launcher(ctypes.c_int()).config(1, size))
        return _ask(ctypes.c_int, "cuOccupancyMaxActiveClusters", self._function, config).value


class Launcher:
    """The driver's structs for launches with one argument, which are built once and patched."""

    def __init__(self, argument: Any) -> None:
        self._cluster = _Attribute(_CLUSTER_SIZE, (1, 1, 1))
        threads, attributes = (source.THREADS, 1, 1), ctypes.pointer(self._cluster)
        self._config = _Config(1, (1, 1), threads, source.SHARED_BYTES, None, attributes)
        self._cluster_sizes = self._cluster.value
        self.address = ctypes.byref(self._config)
        self.pointers = (_Handle * 1)(ctypes.addressof(argument))

    def config(self, teams: int, team_size: int) -> _Config:
        """Return the config, set for so many teams."""
        self._cluster_sizes[0] = team_size
        self._config.blocks, self._config.attribute_count = teams * team_size, team_size > 1
        return self._config


kernel_for = functools.cache(Kernel)


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libcuda.so.1")
    library.cuInit(0)
    return library


def _ask(kind: Any, name: str, *arguments: Any) -> Any:
    """Return what a function of the driver writes to its first argument."""
    answer = kind()
    _call(name, ctypes.byref(answer), *arguments)
    return answer


def _call(name: str, *arguments: Any) -> None:
    _check(name, getattr(_library(), name)(*arguments))


def _check(name: str, error: int) -> None:
    if error:
        text = ctypes.c_char_p(b"unknown error")
        _library().cuGetErrorString(error, ctypes.byref(text))
        raise RuntimeError(f"{name} failed with error {error}: {(text.value or b'').decode()}")
