"""Holds the loggers' records against the oracle."""

import dataclasses

import oracle
import samplers
import trace_oracle
from samplers_trace import Trace

from . import checks, languages, model, tokens


def with_loggers(request):
    return dataclasses.replace(request, chain=trace_oracle.with_loggers(request.chain))


def assert_traced(engine, trace_file, requests):
    trace_file.unlink(missing_ok=True)
    plain = [reply.tokens for reply in engine(requests)]
    assert not trace_file.exists()
    assert [reply.tokens for reply in engine(list(map(with_loggers, requests)))] == plain
    trace = Trace.load(trace_file)
    assert not trace.skipped
    for request, output in zip(requests, plain, strict=True):
        names = [n for n in trace.requests if list(trace.sequence(n).prompt) == request.prompt]
        # A request may go on under a new name after a preemption. A second rank would repeat it.
        assert sum(0 in trace.logits(name) for name in names) == 1
        sequence = trace.sequence(names[-1])
        if sequence.drafts:  # no later step tells which of the last ones were taken
            output = output[: sequence.position - sequence.drafts + 1]
        _assert_sequence(sequence, request, output)
        logits = {n: records for name in names for n, records in trace.logits(name).items()}
        _assert_logits(logits, request, output)


def _assert_sequence(record, request, output):
    """An engine may run a step or two past the end."""
    known = len(output) - 1
    assert record.prompt_text == request.text
    assert list(record.tokens[:known]) == output[:known]
    if all(token > tokens.END and token < tokens.IDS[tokens.BYTES[0]] for token in output[:known]):
        assert record.text.startswith(tokens.decode(output[:known]))


def _assert_logits(logits, request, output):
    grammar, _ = languages.split(samplers.parse(request.chain))
    unmasked = model.logits(request.prompt + output)[len(request.prompt) - 1 : -1]
    for position, (state, raw) in enumerate(checks.steps(request, output)):
        records = logits[position]
        labels = [r.after.replace(", effort=1", "") for r in records]  # which a server adds
        assert labels == ["", *map(str, samplers.parse(request.chain))]
        if grammar:  # it may allow only one spelling of forced text
            raw = next(
                x for x in languages.readings(raw) if oracle.live(x).sum() == records[1].alive
            )
        rows = [*[unmasked[position]] * bool(grammar), *trace_oracle.rows(state, raw)]
        trace_oracle.assert_records(records, rows, tolerance=checks.TOLERANCE)
