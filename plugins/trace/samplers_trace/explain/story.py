"""Arranges one request of a trace for display."""

from __future__ import annotations

import codecs
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from samplers_trace import spelling
from samplers_trace.records import Candidate, LogitsRecord, SequenceRecord
from samplers_trace.trace import Trace

NOTICEABLE = 1e-6  # of probability; less may be rounding


@dataclass(frozen=True)
class Step:
    position: int
    token: int | None  # None if the trace does not say which one won
    piece: str
    text: str  # what the token adds to the text: nothing, if it leaves a character unfinished
    records: list[LogitsRecord]  # none, if they were lost

    def pairs(self) -> Iterator[tuple[LogitsRecord | None, LogitsRecord]]:
        """Return each record paired with the previous logger's, or with None."""
        by_point = {record.point: record for record in self.records}
        return ((by_point.get(record.point - 1), record) for record in self.records)

    def winner(self, record: LogitsRecord) -> Candidate | None:
        return next((one for one in candidates(record) if one.token == self.token), None)


@dataclass(frozen=True)
class Summary:
    """What the samplers before one logger did, over all the steps. Figures are means."""

    samplers: str
    steps: int
    changed: int  # steps in which they changed anything
    overruled: int  # steps in which they put another token first
    alive: float
    removed: float
    moved: float


@dataclass(frozen=True)
class Story:
    name: str
    prompt: str
    steps: list[Step]
    model: str = ""
    seed: int | None = None

    @property
    def text(self) -> str:
        return "".join(step.text for step in self.steps)

    @property
    def chain(self) -> str:
        """Return the chain's text, as far as the loggers saw it."""
        return " | ".join(summary.samplers for summary in self.summaries())

    def summaries(self) -> list[Summary]:
        by_point: dict[int, list[tuple[LogitsRecord, bool]]] = {}
        for step in self.steps:
            for before, record in step.pairs():
                overrules = before is not None and _overrules(before, record)
                by_point.setdefault(record.point, []).append((record, overrules))
        found = (_summary(*zip(*by_point[point], strict=True)) for point in sorted(by_point))
        return [summary for summary in found if summary.samplers]


def story_of(trace: Trace, request: str) -> Story:
    logits, sequence = trace.logits(request), trace.sequence(request)
    if sequence is None:
        return Story(request, "", [Step(n, None, "", "", records) for n, records in logits.items()])
    tokens, steps = _chosen(sequence), []
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    for position, (token, piece) in enumerate(zip(tokens, sequence.pieces, strict=False)):
        known, text = None if token < 0 else token, decoder.decode(spelling.as_bytes(piece))
        steps.append(Step(position, known, piece, text, logits.get(position, [])))
    # No logger runs after the engine has chosen its last token.
    if len(tokens) in logits and not (tokens and tokens[-1] in sequence.end_tokens):
        steps.append(Step(len(tokens), None, "", "", logits[len(tokens)]))
    return Story(request, sequence.prompt_text, steps, sequence.model, sequence.seed)


def candidates(record: LogitsRecord) -> tuple[Candidate, ...]:
    """Return a record's candidates, best first."""
    return record.top + record.others


def has_changed(record: LogitsRecord) -> bool:
    return record.dropped > 0 or record.moved_mass > NOTICEABLE


def decision(record: LogitsRecord) -> str:
    """Return which branches ran and whether the token was forced, or the empty text."""
    return ", ".join([*(f"ran {one}" for one in record.branches), *["forced"] * record.forced])


def stage_name(record: LogitsRecord) -> str:
    return record.after or ("(no sampler)" if record.point else "the model")


def _chosen(sequence: SequenceRecord) -> tuple[int, ...]:
    """Return the output without drafts, or the padding of a row that ended early."""
    tokens = sequence.tokens[: max(len(sequence.tokens) - sequence.drafts, 0)]
    end = next((n + 1 for n, token in enumerate(tokens) if token in sequence.end_tokens), None)
    return tokens[:end] if end and len({*tokens[end:]}) <= 1 else tokens


def _overrules(before: LogitsRecord, record: LogitsRecord) -> bool:
    return [one.token for one in before.top[:1]] != [one.token for one in record.top[:1]]


def _summary(records: Sequence[LogitsRecord], overrules: Sequence[bool]) -> Summary:
    return Summary(
        samplers=records[0].after,
        steps=len(records),
        changed=sum(map(has_changed, records)),
        overruled=sum(overrules),
        alive=statistics.fmean(record.alive for record in records),
        removed=statistics.fmean(record.removed_mass for record in records),
        moved=statistics.fmean(record.moved_mass for record in records),
    )
