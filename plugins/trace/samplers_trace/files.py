"""Reads and writes trace files, which have one versioned JSON record on each line.

Several processes may add to one file, so there is no header. A sequence leaves out what the
request's previous one had, or a file would grow with the square of the length.
"""

import collections
import dataclasses
import functools
import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import pydantic

from samplers import SamplerError
from samplers.toolkit import quote
from samplers_trace.records import LogitsRecord, Record, SequenceRecord, shared_length

FORMAT = 1

_START = b'{"format":'
_KINDS = {"logits": LogitsRecord, "sequence": SequenceRecord}
_CONSTANT = "chain", "prompt", "prompt_text", "end_tokens", "model", "seed"  # of a request
# These are written only if they differ from their defaults.
_RARE = {"branches": (), "forced": False, "rules": (), "model": "", "seed": None}
_MOST_REQUESTS = 1024  # whose last sequence is remembered
_MOST_BYTES = 2**27  # in those sequences
_TOKEN_BYTES = 48  # an int, and its places in `tokens` and `pieces`
_MOST_LOST = 2**21  # tokens that a reader fills in
_PRIVATE = 0o600  # the file holds users' text

_Path = str | os.PathLike[str]


class _Encoder:
    def __init__(self) -> None:
        self._last: collections.OrderedDict[str, SequenceRecord] = collections.OrderedDict()
        self._bytes = 0

    def line(self, record: Record) -> bytes:
        fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        kind = "sequence" if isinstance(record, SequenceRecord) else "logits"
        if isinstance(record, SequenceRecord):
            last, start = self._forget(record.request), 0
            if last and all(getattr(last, name) == fields[name] for name in _CONSTANT):
                start = shared_length(last, record)
                fields = {name: fields[name] for name in fields if name not in _CONSTANT}
            fields |= {"tokens": record.tokens[start:], "pieces": record.pieces[start:]}
            self._remember(record)
        fields = {name: one for name, one in fields.items() if one != _RARE.get(name, ...)}
        text = json.dumps({"format": FORMAT, "kind": kind, **fields}, separators=(",", ":"))
        return text.encode() + b"\n"

    def _remember(self, record: SequenceRecord) -> None:
        self._last[record.request] = record
        self._bytes += _size(record)
        while self._last and (len(self._last) > _MOST_REQUESTS or self._bytes > _MOST_BYTES):
            self._forget(next(iter(self._last)))

    def _forget(self, request: str) -> SequenceRecord | None:
        last = self._last.pop(request, None)
        self._bytes -= _size(last) if last else 0
        return last


def _size(record: SequenceRecord) -> int:
    """Estimate the bytes that a record keeps alive."""
    tokens = len(record.tokens) + len(record.prompt) + len(record.end_tokens)
    texts = record.request, record.chain, record.prompt_text
    return _TOKEN_BYTES * tokens + sum(map(sys.getsizeof, texts))


class Appender:
    """Appends records to a file, reopening it each time so that it can be rotated or deleted."""

    def __init__(self, path: str) -> None:
        self._path, self._encoder = os.path.abspath(path), _Encoder()
        self._beginning: bytes | None = None  # of the file, after a whole write

    def append(self, records: Iterable[Record]) -> None:
        known, self._beginning = self._beginning, None
        with open(self._path, "a+b", buffering=0, opener=_open_without_waiting) as file:
            # A file that has been replaced may well have the same inode, and be longer.
            beginning, end = _ends_of(file)
            if beginning != known:
                self._encoder = _Encoder()
            data = b"\n" * (end != b"\n") + b"".join(map(self._encoder.line, records))
            # In one call, so that another process's lines cannot come between.
            if file.write(data) != len(data):
                raise OSError("only part of a record could be written")
            self._beginning, _ = _ends_of(file)


def _ends_of(file: Any) -> tuple[bytes, bytes]:
    """Return the file's start, up to its first record's request and time, and its last byte."""
    if not os.fstat(file.fileno()).st_size:
        return b"", b"\n"
    file.seek(0)
    beginning = file.read(100)
    file.seek(-1, os.SEEK_END)
    return beginning, file.read(1)


def write(path: _Path, records: Iterable[Record]) -> None:
    with open(path, "wb", opener=functools.partial(os.open, mode=_PRIVATE)) as file:
        file.writelines(map(_Encoder().line, records))


def _open_without_waiting(path: str, flags: int) -> int:
    """Open a file without blocking, so that an unread pipe cannot stall generation."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), _PRIVATE)


def read(path: _Path) -> Iterator[Record | None]:
    """Yield a file's records, and None for each line that is cut off or damaged."""
    last: dict[str, SequenceRecord] = {}
    lines = ours = 0
    with open(path, "rb") as file:
        for line in filter(None, map(bytes.strip, file)):
            lines, ours = lines + 1, ours + _START.startswith(line[: len(_START)])
            try:
                yield from _records(json.loads(line), last)
            except SamplerError:
                raise
            except (ValueError, LookupError, TypeError, RecursionError):
                yield None
    if lines and not ours and not last:
        raise SamplerError(
            f"{quote(os.fspath(path))} is not a trace file. SAMPLERS_TRACE=FILE and "
            "samplers explain --trace FILE make them."
        )


def _records(fields: Any, last: dict[str, SequenceRecord]) -> list[Record]:
    """Return a line's record in a list, which is empty for a kind from a later release."""
    if fields["format"] > FORMAT:
        raise SamplerError(
            f"The trace has format {quote(fields['format'])}, and this release reads up to "
            f"{FORMAT}. Upgrade samplers."
        )
    if fields["kind"] not in _KINDS:
        return []
    [record] = _checker(fields["kind"]).validate_python([fields])
    if isinstance(record, SequenceRecord):
        blank = SequenceRecord(request=record.request, position=0, tokens=(), pieces=())
        record = last[record.request] = _completed(record, last.get(record.request, blank), fields)
    return [record]


def _completed(record: SequenceRecord, last: SequenceRecord, fields: Any) -> SequenceRecord:
    start = record.position - len(record.tokens)
    lost = start - len(last.tokens)
    if start < 0 or lost > _MOST_LOST or len(record.pieces) != len(record.tokens):
        raise ValueError("the sequence does not fit its position")
    return dataclasses.replace(
        record,
        tokens=last.tokens[:start] + (-1,) * lost + record.tokens,
        pieces=last.pieces[:start] + ("\ufffd",) * lost + record.pieces,
        **{name: getattr(last, name) for name in _CONSTANT if name not in fields},
    )


@functools.cache
def _checker(kind: str) -> pydantic.TypeAdapter[Any]:
    """Return a validator for a 1-tuple of this record, as a bare dataclass takes no config."""
    config = pydantic.ConfigDict(allow_inf_nan=False)
    return pydantic.TypeAdapter(tuple[_KINDS[kind]], config=config)  # type: ignore[valid-type]
