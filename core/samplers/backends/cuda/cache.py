"""Keeps the compiled kernel on disk between processes."""

from __future__ import annotations

import contextlib
import hashlib
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from samplers.backends.cuda import nvrtc, source

_CHECKSUM_BYTES = 32


def machine_code(files: Mapping[str, str], architecture: str) -> bytes:
    """Return the compiled kernel. A file that is missing or damaged is compiled again."""
    key = hashlib.sha256(repr((files, architecture, nvrtc.version())).encode()).hexdigest()
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(folder, "samplers", f"{key[:32]}.cubin")
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECKSUM_BYTES] == _checksum(key, stored[_CHECKSUM_BYTES:]):
            return stored[_CHECKSUM_BYTES:]
    code = nvrtc.compile(files, source.MAIN, architecture)
    with contextlib.suppress(OSError):  # a read-only home costs only the next process's time
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{secrets.token_hex(4)}")  # other ranks may be writing too
        partial.write_bytes(_checksum(key, code) + code)
        partial.replace(path)
    return code


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
