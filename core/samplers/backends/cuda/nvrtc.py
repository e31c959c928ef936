"""Compiles CUDA C++ with NVRTC, which torch's CUDA builds bring along."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

import torch

from samplers.errors import SamplerError

_OLDEST = 12, 8  # the first with a cluster fence for shared memory alone
# Without fused multiply-adds of the compiler's own, equal expressions give equal bits everywhere.
_OPTIONS = "-std=c++17", "--fmad=false", "-lineinfo"


def version() -> str:
    """Return all that decides what `compile` makes of a source."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    if (major.value, minor.value) < _OLDEST:
        raise SamplerError(
            f"it needs NVRTC 12.8 or later, and torch has {major.value}.{minor.value}: "
            "install torch's build for a newer CUDA"
        )
    return f"{major.value}.{minor.value} {_OPTIONS}"


def compile(files: Mapping[str, str], main: str, architecture: str) -> bytes:
    """Return the machine code of the file `main`, which may include the other `files`."""
    library, program = _library(), ctypes.c_void_p()
    source = files[main].encode(), main.encode()
    headers = len(files), _strings(files.values()), _strings(files)
    library.nvrtcCreateProgram(ctypes.byref(program), *source, *headers)
    try:
        options = _strings([f"-arch={architecture}", *_OPTIONS])
        if library.nvrtcCompileProgram(program, len(options), options):
            log = _output(library, program, "ProgramLog").decode(errors="replace").strip("\0\n")
            raise SamplerError(f"NVRTC cannot compile for {architecture}: {log}")
        return _output(library, program, "CUBIN")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def _library() -> ctypes.CDLL:
    name = f"libnvrtc.so.{str(torch.version.cuda).partition('.')[0]}"
    try:
        return ctypes.CDLL(name)
    except OSError:
        raise SamplerError(f"{name} is missing: reinstall torch's CUDA build") from None


def _strings(texts: Any) -> Any:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def _output(library: ctypes.CDLL, program: ctypes.c_void_p, name: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(library, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(library, f"nvrtcGet{name}")(program, buffer)
    return buffer.raw
