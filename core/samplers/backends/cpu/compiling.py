"""How kernels are compiled, and kept on disk between processes."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counting (`_nrt`), which is slow to compile.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """A function that only other kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def lanewise(function: F) -> F:
    """A small function of vectors, which stay in registers only if it is inlined."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def view(function: F) -> F:
    """A function that returns part of an array, which a kernel can do only by being inlined."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def source_digest() -> str:
    """Changes with anything that goes into the kernels. numba's cache watches only one file."""
    here = Path(__file__).parent
    shared = [here.parent / name for name in _SHARED]
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    for path in sorted(here.glob("*.py")) + shared:
        digest.update(path.read_bytes())
    return digest.hexdigest()


_SHARED = ("../primitives.py", "columns.py", "encoding.py", "interface.py", "randomness.py")


def compile_entry(function: Callable[..., None], signature: tuple[Any, ...]) -> Callable[..., None]:
    """`function` in machine code, from the disk if possible. Calls to it are not type-checked."""
    entry = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        entry.enable_caching()
        return entry.compile(signature)
    except Exception:  # no folder can be written to, the disk is full, or the cache is damaged
        with contextlib.suppress(Exception):
            entry.recompile()  # empties the cache, so that it is written anew
            return entry.compile(signature)
    return numba.njit(nogil=True, **_OPTIONS)(function).compile(signature)
