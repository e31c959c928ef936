"""Sends records to memory, a logger or a file. Only the operator can switch these on."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence

from samplers.toolkit import ranks, warn
from samplers_trace import spelling
from samplers_trace.files import Appender
from samplers_trace.records import LogitsRecord, Record, SequenceRecord
from samplers_trace.trace import Trace

VARIABLE = "SAMPLERS_TRACE"

_SHOWN = 32  # of the newest tokens in a log line
_log = logging.getLogger("samplers.trace")
_lock = threading.RLock()
_in_memory: list[Trace] = []
_failed: set[str] = set()
_appender = functools.lru_cache(1)(Appender)


def _renew_lock() -> None:
    """Give a forked child a lock of its own, since the thread that holds this one is not there."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextlib.contextmanager
def tracing() -> Iterator[Trace]:
    """Collect the records of every thread of this process, until the block ends."""
    trace = Trace()
    _in_memory.append(trace)
    try:
        yield trace
    finally:
        with _lock:
            _in_memory.remove(trace)


def any_is_on() -> bool:
    return bool(_in_memory or _shared())


def send(records: Sequence[Record]) -> None:
    with _lock:
        for trace in _in_memory:
            for record in records:
                trace._add(record)
        for name, write in _shared().items():
            try:
                write(records)
            except Exception as error:
                if name not in _failed:
                    warn(f"Trace records are being lost, because {name} failed: {error!r:.200}")
                _failed.add(name)


def _shared() -> dict[str, Callable[[Sequence[Record]], None]]:
    """Return the logger and file destinations that are on, or none if this is not rank 0."""
    found: dict[str, Callable[[Sequence[Record]], None]] = {}
    if _log.isEnabledFor(logging.DEBUG):
        found[f"a handler of the logger {_log.name}"] = _to_log
    if path := os.environ.get(VARIABLE):
        found[f"writing to {VARIABLE}={path}"] = _appender(path).append
    return found if found and ranks.is_first() else {}


def _to_log(records: Sequence[Record]) -> None:
    for record in records:
        _log.debug("%s", _line(record), extra={"trace": record})


def _line(record: Record) -> str:
    """Return a record as one log line, with control characters escaped by `repr`."""
    start = f"request {record.request!r}, position {record.position}"
    if isinstance(record, SequenceRecord):
        more, text = "..." * (record.position > _SHOWN), spelling.join(record.pieces[-_SHOWN:])
        return f"{start}: tokens {more}{list(record.tokens[-_SHOWN:])}, text {more}{text!r}"
    assert isinstance(record, LogitsRecord)
    place = f"after {record.after!r}" if record.after else f"point {record.point}"
    top = ", ".join(f"{one.text!r} {one.probability:.3g}" for one in record.top)
    return f"{start}, {place}: {record.alive} alive, entropy {record.entropy:.3g}; {top}"
