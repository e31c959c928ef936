"""How kernels are compiled, and kept on disk between processes."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import logging
import pickle
import secrets
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, codegen, compiler, event, serialize

_log = logging.getLogger("samplers")

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counting (`_nrt`), which is slow to compile.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_CHECKSUM_BYTES = 32
_MOST_FILES = 16  # several releases of Python and kinds of CPU may share a folder


class _UnbuiltLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Holds a kernel's code for its callers, without optimising it or making machine code.

    numba would do both for every kernel together with all that it calls, so a small function would
    be built once for each kernel above it. Only the entry's machine code ever runs.
    """

    _codegen: Any

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        # numba would now store an address in the machine code, for calls from Python.
        self._codegen = copy.copy(self._codegen)
        self._codegen.set_env = lambda name, environment: None

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _InnerCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.state.library = _UnbuiltLibrary(self.state.targetctx.codegen(), "kernel")


_INNER = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": _InnerCompiler}


def kernel(function: F) -> F:
    """Compile a function that only other kernels call."""
    return numba.njit(**_INNER)(function)


def lanewise(function: F) -> F:
    """Compile a small function inline, so that its vectors stay in registers."""
    return numba.njit(forceinline=True, **_INNER)(function)


def view(function: F) -> F:
    """Compile a function that returns part of an array, which only an inlined one can do."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def source_digest() -> str:
    """Return a hash of all the kernels' source, since numba's cache watches only one file."""
    here = Path(__file__).parent
    shared = [here.parent / name for name in _SHARED]
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    for path in sorted(here.glob("*.py")) + shared:
        digest.update(path.read_bytes())
    return digest.hexdigest()


_SHARED = (
    "../opcodes.py",
    "../primitives.py",
    "columns.py",
    "encoding.py",
    "interface.py",
    "philox.py",
    "randomness.py",
    "rows.py",
)


def compile_entry(function: Callable[..., None], signature: tuple[Any, ...]) -> Callable[..., None]:
    """Return `function` in machine code, from the disk if possible. Calls are not type-checked.

    It must close over `source_digest()`, which thereby goes into the name of its file.
    """
    with _interrupts_between_passes():
        entry = numba.njit(nogil=True, **_OPTIONS)(function)
        with contextlib.suppress(RuntimeError, OSError):  # no folder can be written to
            entry._cache = _CheckedCache(function)
        return entry.compile(signature)


class _CheckedCache(caching.FunctionCache):  # type: ignore[misc]
    """Keeps each compiled function in one file, which is named by its key and has a checksum.

    numba's own files have no checksum, and it writes their index before the code. So a damaged file
    crashes the process, and after a failed write the new key leads to the old code.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        path = self._path(sig, target_context.codegen())
        with contextlib.suppress(Exception):  # whatever does not load is compiled again
            stored = path.read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == _checksum(path, code):
                return self._impl.rebuild(target_context, pickle.loads(code))
        _log.warning("samplers is compiling its CPU kernels. That takes half a minute, once.")
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        path, code = self._path(sig, data.codegen), serialize.dumps(self._impl.reduce(data))
        partial = path.with_suffix(f".{secrets.token_hex(4)}")  # other ranks may be writing too
        with contextlib.suppress(OSError):  # a full disk costs only the next process's time
            try:
                partial.write_bytes(_checksum(path, code) + code)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            files = sorted(path.parent.glob("kernels-*"), key=lambda file: file.stat().st_mtime)
            for old in files[:-_MOST_FILES]:
                old.unlink(missing_ok=True)

    def _path(self, sig: Any, codegen: Any) -> Path:
        # numba's part has the signature, the CPU, the bytecode and what the function closes over.
        key = self._index_key(sig, codegen), numba.__version__, self._impl.filename_base
        name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        return Path(self.cache_path, f"kernels-{name}.bin")


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


@contextlib.contextmanager
def _interrupts_between_passes() -> Iterator[None]:
    """Hold back what Ctrl-C raises until the compiler starts its next pass, or the block ends.

    Raised anywhere else, it may be lost in one of llvmlite's callbacks or finalizers, or leave
    numba's tables half filled for the next call.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = _HeldInterrupt(handler)
    signal.signal(signal.SIGINT, held.handle)
    try:
        with event.install_listener("numba:run_pass", held):
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        held.release()


class _HeldInterrupt(event.Listener):  # type: ignore[misc]
    def __init__(self, handler: Callable[..., Any]) -> None:
        self._handler = handler
        self._error: BaseException | None = None

    def handle(self, *arguments: Any) -> None:
        try:
            self._handler(*arguments)
        except BaseException as error:
            self._error = error

    def release(self) -> None:
        # A listener also hears the passes of other threads.
        if self._error is not None and threading.current_thread() is threading.main_thread():
            raise self._error

    def on_start(self, event: Any) -> None:
        self.release()

    def on_end(self, event: Any) -> None:
        pass
