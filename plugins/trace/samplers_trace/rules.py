"""Defines the samplers `log_logits` and `log_sequence`."""

import weakref
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field
from pydantic.dataclasses import dataclass

from samplers import Chain, Sampler, Vocabulary, When
from samplers.primitives import Primitive
from samplers.toolkit import Integer, Observe, Observer, View, limits
from samplers_trace import describing, destinations, measuring
from samplers_trace.records import Record

_LEADERS = limits.Budget("leading tokens in its log_logits together", 1024)
# By request, so that nothing of a chain outlives the requests that have it.
_known_points: weakref.WeakKeyDictionary[Any, dict[tuple[bool, ...], list[measuring.Point]]]
_known_points = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class LogLogits(Sampler):
    """While tracing is on, record the leading tokens, how many are live, and the entropy.

    It changes nothing, and may stand anywhere in a chain. After `mirostat` or `adaptive_p`, it sees
    the probabilities with which they draw. The operator chooses where records go.
    """

    top: Annotated[Integer, Field(ge=1, le=100, description="How many tokens are recorded.")] = 10

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [Observe(_LOGGER)]

    def spends(self) -> Mapping[limits.Budget, int]:
        return {_LEADERS: self.top}


@dataclass(frozen=True)
class LogSequence(Sampler):
    """While tracing is on, record the token ids and the text so far.

    It changes nothing, and may stand anywhere in a chain. The operator chooses where records go.
    """

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [Observe(_LOGGER)]


def without_loggers(chain: Chain) -> Chain:
    return Chain(*(sampler for sampler in chain if not _is_logger(sampler)))


def _is_logger(sampler: Sampler) -> bool:
    return isinstance(sampler, LogLogits | LogSequence)


class _Logger(Observer):
    """Writes the records of both loggers, so that a row's sequence precedes its logits."""

    def is_on(self) -> bool:
        return destinations.any_is_on()

    def see(self, view: View) -> None:
        chain, records = view.request.chain, list[Record]()
        loggers = list(filter(_is_logger, chain))
        places = [n for n, logger in enumerate(loggers) if isinstance(logger, LogLogits)]
        if len(places) < len(loggers):
            records += measuring.sequence_records(view)
        if places:
            logits = view.logits(places)
            known = _known_points.setdefault(view.request, {})
            if logits.are_masked not in known:
                known[logits.are_masked] = _points(view.request, logits.are_masked)
            records += measuring.logits_records(view, logits, known[logits.are_masked])
        destinations.send(records)


_LOGGER = _Logger()


def _points(request: Any, are_masked: tuple[bool, ...]) -> list[measuring.Point]:
    """Return the position of each `log_logits`, with the samplers in running order."""
    chain = request.chain
    grammar = [sampler for sampler in chain if Chain(sampler).has_grammar]
    left = len(without_loggers(chain))
    since: list[Sampler] = []
    points: list[measuring.Point] = []
    for sampler in chain:
        if isinstance(sampler, LogLogits):
            if are_masked[len(points)]:
                since, grammar = grammar + since, []
            left -= len(since)
            gates = [_tests_of(one, request.vocabulary) for one in since if isinstance(one, When)]
            label = " | ".join(map(describing.label, since))
            rules = [
                (isinstance(one, When), describing.rules_by_case(one, request.vocabulary, not left))
                for one in since
            ]
            points.append(measuring.Point(sampler.top, label, not left, gates, rules))
            since = []
        elif not _is_logger(sampler) and not Chain(sampler).has_grammar:
            since.append(sampler)
    return points


def _tests_of(rule: When, vocabulary: Vocabulary) -> list[Primitive]:
    return [test for condition in rule.conditions for test in condition.lower(vocabulary)]
