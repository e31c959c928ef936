"""Loggers that record what a chain does to each token, and the traces that they make."""

from samplers_trace.destinations import tracing
from samplers_trace.records import Candidate, LogitsRecord, Record, Rule, SequenceRecord
from samplers_trace.rules import LogLogits, LogSequence
from samplers_trace.trace import Trace

__all__ = [
    "Candidate",
    "LogLogits",
    "LogSequence",
    "LogitsRecord",
    "Record",
    "Rule",
    "SequenceRecord",
    "Trace",
    "tracing",
]
