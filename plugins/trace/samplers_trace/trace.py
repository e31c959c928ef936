"""Defines `Trace`, which holds records by request and position."""

from __future__ import annotations

import os
from collections.abc import Iterator

from samplers import SamplerError
from samplers.toolkit import quote, suggestion
from samplers_trace import files
from samplers_trace.records import LogitsRecord, Record, SequenceRecord, shared_length


class Trace:
    """The loggers' records, by request and position.

    If an engine runs a position again, the earlier records from that position on are dropped.
    """

    def __init__(self) -> None:
        self._requests: dict[str, _Request] = {}
        self.skipped = 0
        """How many lines of its file were cut off or damaged."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Trace:
        """Read a file that `SAMPLERS_TRACE` named, or that `save` wrote."""
        trace = cls()
        for record in files.read(path):
            if record:
                trace._add(record)
            else:
                trace.skipped += 1
        return trace

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the records as JSON Lines, in place of what the file held."""
        files.write(path, self)

    @property
    def requests(self) -> list[str]:
        """Return the requests' names, in the order of their first records."""
        return list(self._requests)

    def logits(self, request: str) -> dict[int, list[LogitsRecord]]:
        """Return a request's records by position, with one for each `log_logits` of the chain."""
        steps = self._known(request).steps.items()
        return {position: [points[n] for n in sorted(points)] for position, points in steps}

    def sequence(self, request: str) -> SequenceRecord | None:
        """Return the last record of `log_sequence`, which includes all the earlier ones' tokens."""
        return self._known(request).sequence

    def __iter__(self) -> Iterator[Record]:
        for request in self.requests:
            for records in self.logits(request).values():
                yield from records
            if sequence := self.sequence(request):
                yield sequence

    def _known(self, request: str) -> _Request:
        if request not in self._requests:
            raise SamplerError(
                f"The trace has no request {quote(request)}.{suggestion(request, self._requests)} "
                f"It has {quote(self.requests)}."
            )
        return self._requests[request]

    def _add(self, record: Record) -> None:
        request = self._requests.setdefault(record.request, _Request())
        if isinstance(record, SequenceRecord):
            request.add_sequence(record)
        elif isinstance(record, LogitsRecord):
            request.add_logits(record)

    def _end(self, sequence: SequenceRecord) -> None:
        """Take `sequence` as the whole of its request."""
        self._add(sequence)
        self._requests[sequence.request].steps.pop(sequence.position, None)


class _Request:
    def __init__(self) -> None:
        self.steps: dict[int, dict[int, LogitsRecord]] = {}  # by position, ascending, and by point
        self.sequence: SequenceRecord | None = None
        self._branches: dict[tuple[int, ...], dict[int, LogitsRecord]] = {}  # by their drafts

    def add_logits(self, record: LogitsRecord) -> None:
        self._drop_beyond(record.position)
        points, last = self.steps.setdefault(record.position, {}), self.sequence
        points[record.point] = record
        if last and last.drafts and last.position == record.position:
            self._branches[last.tokens[-last.drafts :]] = points

    def add_sequence(self, record: SequenceRecord) -> None:
        last, self.sequence = self.sequence or record, record
        shared = shared_length(last, record)
        # A token that a file has lost hides no change.
        has_changed = shared < len(last.tokens) and -1 not in last.tokens
        self._drop_beyond(shared if has_changed else record.position)
        root = last.position - last.drafts
        if self._branches and record.position - record.drafts > root:
            # Only now is it known which branch of a tree of drafts was taken.
            for length in range(1, 1 + max(map(len, self._branches))):
                taken = record.tokens[root : root + length]
                if root + length < record.position and taken in self._branches:
                    self.steps[root + length] = self._branches[taken]
            self._branches.clear()

    def _drop_beyond(self, position: int) -> None:
        """Drop the steps after `position`, which belong to a discarded continuation."""
        while self.steps and next(reversed(self.steps)) > position:
            self.steps.popitem()
