"""Prometheus metrics. A label is a name from the code or the config, never a user's text."""

from __future__ import annotations

import functools
import threading
from typing import Any, NamedTuple

from samplers.chain import Chain
from samplers.errors import SamplerError
from samplers.rules.floors import MinP
from samplers.rules.truncation import TopK, TopP
from samplers.toolkit.serving.intake import Admission
from samplers.toolkit.serving.refusals import cause_of

_SECONDS = 0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5

_lock = threading.Lock()


class _Metrics(NamedTuple):
    requests: Any
    presets: Any
    refusals: Any
    endings: Any
    unmarked: Any
    preparing: Any


def _metrics() -> _Metrics:
    with _lock:  # or two first requests at once would both register them, which raises
        return _registered()


@functools.cache
def _registered() -> _Metrics:
    # Engines choose where metrics are kept as they start, which must precede this import.
    from prometheus_client import Counter, Histogram

    return _Metrics(
        Counter("samplers_requests", "Requests whose chain has a sampler.", ["sampler"]),
        Counter("samplers_preset_requests", "Requests that used a preset.", ["preset"]),
        Counter("samplers_refusals", "Requests that were refused.", ["cause"]),
        Counter("samplers_early_endings", "Requests that were ended early.", ["cause"]),
        Counter("samplers_unmarked_requests", "Greedy requests, which no watermark can mark."),
        Histogram("samplers_prepare_seconds", "Time to read and check a chain.", buckets=_SECONDS),
    )


def count_request(admission: Admission, seconds: float) -> None:
    """Count a request that has been admitted, and the time that this took."""
    metrics = _metrics()
    for name in {sampler.text_name for sampler in admission.chain}:
        metrics.requests.labels(name).inc()
    for name in set(admission.presets):
        metrics.presets.labels(name).inc()
    if admission.chain.has_watermark and _leaves_no_choice(admission.chain):
        metrics.unmarked.inc()
    metrics.preparing.observe(seconds)


def _leaves_no_choice(chain: Chain) -> bool:
    return chain.greedy or any(one in chain for one in (TopK(1), TopP(0), MinP(1)))


def count_refusal(error: SamplerError) -> None:
    """Count a request that has been refused."""
    _metrics().refusals.labels(cause_of(error)).inc()


def count_early_ending(cause: str) -> None:
    """Count a request that ends because of "grammar_failed", "left_grammar" or "chain_failed"."""
    _metrics().endings.labels(cause).inc()
