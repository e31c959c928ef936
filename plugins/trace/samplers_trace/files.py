"""Trace files: a record on each line, as JSON, each with the version of the format.

Several processes may add to one file, so there is no header. A sequence leaves out what the
request's previous one began with, or a file would grow with the square of the length.
"""

import collections
import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import pydantic

from samplers import SamplerError
from samplers.errors import quote
from samplers_trace.records import LogitsRecord, Record, SequenceRecord

FORMAT = 1

_START = b'{"format":'
_KINDS = {"logits": LogitsRecord, "sequence": SequenceRecord}
_GROWING = "prompt", "prompt_text", "tokens", "text", "pieces"
_TAIL = 32  # items that may differ at the end: drafts, or half a character
_MOST_REQUESTS = 1024  # whose last sequence is remembered
_PRIVATE = 0o600  # the file holds users' text

_Path = str | os.PathLike[str]


class _Encoder:
    def __init__(self) -> None:
        self._last: collections.OrderedDict[str, SequenceRecord] = collections.OrderedDict()

    def line(self, record: Record) -> bytes:
        kind = "logits" if isinstance(record, LogitsRecord) else "sequence"
        fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        if isinstance(record, SequenceRecord):
            if last := self._last.pop(record.request, None):
                kept = {name: _shared(getattr(last, name), fields[name]) for name in _GROWING}
                fields |= {name: fields[name][kept[name] :] for name in _GROWING} | {"kept": kept}
            self._last[record.request] = record
            if len(self._last) > _MOST_REQUESTS:
                self._last.popitem(last=False)
        text = json.dumps({"format": FORMAT, "kind": kind, **fields}, separators=(",", ":"))
        return text.encode() + b"\n"


def _shared(old: Any, new: Any) -> int:
    return next(n for n in (len(old), max(len(old) - _TAIL, 0), 0) if old[:n] == new[:n])


class Appender:
    """Opens the file for each write, so that it may be rotated or deleted at any time."""

    def __init__(self, path: str) -> None:
        self._path, self._encoder = path, _Encoder()
        self._left: tuple[int, int] | None = None  # the file's inode and size after a whole write

    def append(self, records: Iterable[Record]) -> None:
        left, self._left = self._left, None
        with open(self._path, "a+b", buffering=0, opener=_open_private) as file:
            status = os.fstat(file.fileno())
            if not left or left[0] != status.st_ino or left[1] > status.st_size:
                self._encoder = _Encoder()
            data = b"".join(map(self._encoder.line, records))
            if status.st_size:
                file.seek(-1, os.SEEK_END)
                data = data if file.read(1) == b"\n" else b"\n" + data
            # In one call, so that another process's lines cannot come between.
            if file.write(data) != len(data):
                raise OSError("only part of a record could be written")
        self._left = status.st_ino, status.st_size + len(data)


def write(path: _Path, records: Iterable[Record]) -> None:
    with open(path, "wb", opener=_open_private) as file:
        file.writelines(map(_Encoder().line, records))


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, _PRIVATE)


def read(path: _Path) -> Iterator[Record | None]:
    """None for each line that was cut off or damaged."""
    last: dict[str, SequenceRecord] = {}
    is_trace = True  # an empty file is one
    with open(path, "rb") as file:
        for number, line in enumerate(filter(bytes.strip, file)):
            record = _record(line, last)
            if isinstance(record, SequenceRecord):
                last[record.request] = record
            is_begun = _START.startswith(line.strip()[: len(_START)])
            is_trace = bool(record) or is_begun or (is_trace and number > 0)
            yield record
    if not is_trace:
        raise SamplerError(
            f"{quote(os.fspath(path))} is not a trace file. SAMPLERS_TRACE=FILE and "
            "samplers explain --trace FILE make them."
        )


def _record(line: bytes, last: dict[str, SequenceRecord]) -> Record | None:
    try:
        fields = json.loads(line)
        if (version := fields["format"]) <= FORMAT:
            for name, count in fields.get("kept", {}).items():
                start = getattr(last[fields["request"]], name)[:count]
                if len(start) != count:
                    return None
                fields[name] = start + type(start)(fields[name])
            return _checker(fields["kind"]).validate_python([fields])[0]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    raise SamplerError(
        f"The trace has format {quote(version)}, and this release reads up to {FORMAT}. "
        "Upgrade samplers."
    )


@functools.cache
def _checker(kind: str) -> pydantic.TypeAdapter[Any]:
    """In a tuple, since a dataclass by itself takes no configuration."""
    config = pydantic.ConfigDict(allow_inf_nan=False)
    return pydantic.TypeAdapter(tuple[_KINDS[kind]], config=config)  # type: ignore[valid-type]
