"""Holds a request's samplers to a server's `max_cost`."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from typing import Any

from samplers import limits
from samplers.batch.cost import estimate
from samplers.chain import Chain, Sampler
from samplers.errors import SamplerError, quote


class Budget:
    """A chain pays nothing for the samplers that it shares with one of the operator's chains."""

    def __init__(self, max_cost: Any, operators: Iterable[Chain]) -> None:
        if max_cost is not None and not (type(max_cost) in (int, float) and 0 < max_cost < 1e9):
            raise SamplerError(
                f"max_cost must be a positive number, or null for no bound; got {quote(max_cost)}."
            )
        self._most = max_cost
        self._operators = [collections.Counter(map(str, chain)) for chain in operators]

    def fitted(self, chain: Chain) -> Chain:
        """Return the chain with its grammar's effort bounded, or refuse it if it costs too much."""
        if self._most is None:
            return chain
        self.check(chain)
        effort = max(int(self._most // limits.MAX_COST), 1)
        fitted = [one if is_free else one.with_effort(effort) for one, is_free in self._tell(chain)]
        return chain if fitted == list(chain) else Chain(*fitted)

    def check(self, chain: Chain, end_tokens: Iterable[int] = ()) -> None:
        """Refuse a chain that costs too much."""
        if self._most is None:
            return
        cost = estimate((one for one, is_free in self._tell(chain) if not is_free), end_tokens)
        if cost.points > self._most:
            what = "run" if cost.step > cost.preparation else "prepare"
            raise SamplerError(
                f"The chain is too costly to {what}: its estimated cost is {cost.points:,.0f}, and "
                f"this server's max_cost is {self._most:g}. Most of that is {cost.costliest}. Use "
                "fewer samplers, shorter lists, or a window."
            )

    def _tell(self, chain: Chain) -> Iterator[tuple[Sampler, bool]]:
        """Yield each sampler, and whether it is the operator's."""
        texts = list(map(str, chain))
        shared = (one & collections.Counter(texts) for one in self._operators)
        free = max(
            shared, key=lambda one: sum(map(len, one.elements())), default=collections.Counter()
        )
        for sampler, text in zip(chain, texts, strict=True):
            yield sampler, free[text] > 0
            free[text] -= 1
