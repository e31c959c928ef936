"""`Trace`: records by request and position."""

from __future__ import annotations

import os
from collections.abc import Iterator

from samplers import SamplerError
from samplers.errors import quote, suggestion
from samplers_trace import files
from samplers_trace.records import LogitsRecord, Record, SequenceRecord, shared_length


class Trace:
    """Where an engine runs a position again, it drops what it had from there on."""

    def __init__(self) -> None:
        self._logits: dict[str, dict[int, dict[int, LogitsRecord]]] = {}
        self._sequences: dict[str, SequenceRecord] = {}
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
        """Their names, in the order of their first records."""
        return list(self._logits)

    def logits(self, request: str) -> dict[int, list[LogitsRecord]]:
        """By position, in order: a record for each `log_logits` of the chain."""
        steps = self._logits[self._known(request)].items()
        return {position: [points[n] for n in sorted(points)] for position, points in steps}

    def sequence(self, request: str) -> SequenceRecord | None:
        """The last record of `log_sequence`, which has all that the earlier ones had."""
        return self._sequences.get(self._known(request))

    def __iter__(self) -> Iterator[Record]:
        for request in self.requests:
            for records in self.logits(request).values():
                yield from records
            if sequence := self.sequence(request):
                yield sequence

    def _known(self, request: str) -> str:
        if request not in self._logits:
            raise SamplerError(
                f"The trace has no request {quote(request)}.{suggestion(request, self._logits)} "
                f"It has {quote(self.requests)}."
            )
        return request

    def _add(self, record: Record) -> None:
        """What lies beyond the record, or beyond a token that has changed, is of another text."""
        steps, valid = self._logits.setdefault(record.request, {}), record.position
        if isinstance(record, SequenceRecord):
            last = self._sequences.get(record.request, record)
            # A token that a file has lost hides no change.
            if (shared := shared_length(last, record)) < len(last.tokens) and -1 not in last.tokens:
                valid = shared
            self._sequences[record.request] = record
        while steps and next(reversed(steps)) > valid:
            steps.popitem()
        if isinstance(record, LogitsRecord):
            steps.setdefault(record.position, {})[record.point] = record

    def _end(self, sequence: SequenceRecord) -> None:
        """Take `sequence` as the whole of its request."""
        self._add(sequence)
        self._logits[sequence.request].pop(sequence.position, None)
