"""Turns whatever a grammar engine raises into a `SamplerError`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from samplers import SamplerError


@contextlib.contextmanager
def refusing(engine: str) -> Iterator[None]:
    try:
        yield
    except (SamplerError, MemoryError):
        raise
    except BaseException as error:
        # A Rust panic is no Exception, and its class cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise SamplerError(f"{engine}: {' '.join(str(error).split()):.300}") from None
