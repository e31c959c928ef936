"""The costliest requests that a server accepts under the default `max_cost`."""

import bisect
import time
import warnings
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

import numpy as np

import samplers
from benchmarks import hostile, report, workloads
from benchmarks.cases import Options
from benchmarks.hostile import Attack
from samplers import limits
from samplers.batch import compiling
from samplers.chain import parser
from samplers.chain.cache import BoundedCache
from samplers.toolkit.serving import Intake, already_checked, warm_up_chains
from samplers_grammars import tokens

_USUAL_ROWS, _ROWS_TRIED, _GRAMMAR_STEPS, _REPEATS = 64, 3, 24, 3
_TRIES_PER_ROUND, _SHOWN = 10, 3
_SIZES = sorted({round(1.15**power) for power in range(80)})


class _Found(NamedTuple):
    name: str
    cost: float
    step: float  # seconds
    preparation: float
    has_grammar: bool


def run(options: Options) -> Iterator[str]:
    server, rng = _Server(options.backend), Random(0)
    usual, tries = server.usual_row(), range(_TRIES_PER_ROUND * options.rounds)
    known = {attack.name: server.measure(attack) for attack in hostile.known()}
    families = [hostile.list_family(name, 0) for name in hostile.LISTS]
    families += [hostile.growing(rng) for _ in tries]
    attacks = [*map(server.largest_accepted, families), *(hostile.grammar(rng) for _ in tries)]
    found = [one for one in map(server.measure, filter(None, dict.fromkeys(attacks))) if one]
    plain, grammars = ([one for one in found if one.has_grammar == kind] for kind in (False, True))
    worst = [
        *sorted(plain, key=lambda one: -one.step)[:_SHOWN],
        *sorted(grammars, key=lambda one: -one.step)[:_SHOWN],
        *sorted(found, key=lambda one: -one.preparation)[:_SHOWN],
    ]
    header = ["Request", "Estimated cost", "Worst step, in usual rows", "Preparing, in ms"]
    yield report.table(
        "Requests that are known to be costly",
        f"A usual row is `top_p(0.95)` at 152k tokens in a batch of {_USUAL_ROWS}: "
        f"{report.duration(usual)}. A step is the worst over several rows of logits and hostile "
        "prompts of 128k tokens. Preparing is what a worker does for a chain that is new to it.",
        header,
        [_cells(one, usual) if one else [name, "Refused", "", ""] for name, one in known.items()],
    )
    yield report.table(
        "The costliest accepted requests that a seeded search finds",
        f"Of {len(plain)} chains, each grown until the server refuses it, and {len(grammars)} "
        "accepted grammars.",
        header,
        [_cells(one, usual) for one in dict.fromkeys(worst)],
    )


def _cells(found: _Found, usual: float) -> list[str]:
    step = report.at_most(found.step / usual, 400 if found.has_grammar else 100)
    return [found.name, f"{found.cost:.0f}", step, report.at_most(1000 * found.preparation, 50)]


class _Server:
    """A front end with the default `max_cost`, and a worker."""

    def __init__(self, backend: str) -> None:
        self._tokenizer, self._backend = workloads.large_tokenizer(), backend
        self._intake, self._histories = Intake("min_p top_k top_p"), hostile.histories()
        self._logits = workloads.logits(workloads.LARGE_VOCAB, _USUAL_ROWS)
        warm_up_chains(self._tokenizer)

    def usual_row(self) -> float:
        batch = samplers.Batch(backend=self._backend)
        for row in range(_USUAL_ROWS):
            batch.add(row, "top_p(0.95)")
        return np.median([_timed(batch.process, self._logits.copy()) for _ in range(31)]) / len(
            batch
        )

    def largest_accepted(self, family: Callable[[int], Attack]) -> Attack | None:
        count = bisect.bisect(_SIZES, False, key=lambda size: self._admit(family(size)) is None)
        return family(_SIZES[count - 1]) if count else None

    def measure(self, attack: Attack) -> _Found | None:
        """Return what a request costs, or None if it is refused."""
        if (chain := self._admit(attack)) is None:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a grammar that is too costly ends its request
            preparation = min(self._prepare(str(chain), attack) for _ in range(_REPEATS))
            if chain.has_grammar:
                step = np.min([self._walk(chain) for _ in range(_REPEATS)], axis=0).max()
            else:
                step = self._worst_step(chain, attack)
        cost = compiling.compile(chain, self._tokenizer, attack.end_tokens).cost.points
        return _Found(attack.name, cost, step, preparation, chain.has_grammar)

    def _admit(self, attack: Attack) -> samplers.Chain | None:
        try:
            chain, _, charged = self._intake.admit({"samplers": attack.text}, {})
            self._intake.policy.check_cost(charged, attack.end_tokens)
            if chain.has_grammar:
                compiling.compile(chain, self._tokenizer)
        except samplers.SamplerError:
            return None
        return chain

    def _prepare(self, text: str, attack: Attack) -> float:
        """Return the time from chain text to the end of a first step, less that of a second."""
        parser._parsed = BoundedCache(limits.CACHE_BYTES)
        compiling._by_tokenizer.clear()
        tokens.tokens_of(self._tokenizer, 0).recent = BoundedCache(limits.CACHE_BYTES)
        batch, logits = samplers.Batch(self._tokenizer, self._backend), self._logits[:1]
        with already_checked():
            added = _timed(lambda: batch.add(0, text, end_tokens=attack.end_tokens))
        if samplers.parse(text).has_grammar:
            return added  # its first mask counts as a step
        return added + _timed(batch.process, logits.copy()) - _timed(batch.process, logits.copy())

    def _worst_step(self, chain: samplers.Chain, attack: Attack) -> float:
        batch = samplers.Batch(self._tokenizer, self._backend)
        for key, prompt in enumerate(self._histories):
            batch.add(key, chain, prompt=prompt, seed=0, end_tokens=attack.end_tokens)
        return max(
            min(_timed(batch.sample, row[None].copy(), [key]) for _ in range(_REPEATS))
            for key in range(len(batch))
            for row in self._logits[:_ROWS_TRIED]
        )

    def _walk(self, chain: samplers.Chain) -> list[float]:
        """Return the time of each step of a seeded walk, on which all tokens are as likely."""
        batch, times = samplers.Batch(self._tokenizer, self._backend), []
        batch.add(0, chain, seed=0)
        for _ in range(_GRAMMAR_STEPS):
            logits = np.zeros_like(self._logits[:1])
            times.append(_timed(batch.process, logits))
            batch.extend_all(batch.draw(logits))
        return times


def _timed(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start
