"""What an operator lets requests do: the samplers that they may use, and at what cost."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from samplers import limits
from samplers.batch.cost import estimate
from samplers.chain import Sampler
from samplers.chain.registry import known_samplers
from samplers.errors import Refusal, SamplerError, is_passing, quote, suggestion


class Policy:
    """Limits the samplers that a request may use. None for `allow` or `max_cost` is no limit.

    With `is_trusted`, requests may also use what is for operators, such as a watermark's key.
    """

    def __init__(
        self,
        allow: Any = None,
        forbid: Any = None,
        max_cost: Any = limits.MAX_COST,
        is_trusted: bool = False,
    ) -> None:
        if max_cost is not None and not (type(max_cost) in (int, float) and 0 < max_cost < 1e9):
            raise SamplerError(
                f"max_cost must be a positive number, or null for no bound; got {quote(max_cost)}."
            )
        self.max_cost, self._is_trusted = max_cost, is_trusted
        self.allow = None if allow is None else _names_in("allow", allow)
        self.forbid = [] if forbid is None else _names_in("forbid", forbid)

    @property
    def limits_names(self) -> bool:
        """Return whether there is a sampler that requests may not use."""
        return self.allow is not None or bool(self.forbid)

    def permits(self, name: str) -> bool:
        """Return whether requests may use the sampler with this name."""
        is_allowed = name not in self.forbid and (self.allow is None or name in self.allow)
        return is_allowed and not self._is_reserved(name)

    def _is_reserved(self, name: str) -> bool:
        kind = known_samplers().get(name)
        return kind is not None and kind.is_for_operators and not self._is_trusted

    def check_names(self, names: Iterable[str]) -> None:
        """Refuse the first of these samplers that requests may not use."""
        for name in names:
            if self._is_reserved(name):
                raise Refusal(
                    f"Only the server's config may use {name}. Leave it out of the request.",
                    "forbidden",
                )
            if not self.permits(name):
                raise Refusal(
                    f"This server does not let requests use {name}. Leave it out, with any field "
                    "that asks for it. GET /v1/samplers lists what is allowed.",
                    "forbidden",
                )

    def check_allowed_ids(self) -> None:
        """Refuse the field `allowed_token_ids` if requests may not use it.

        It does the work of `allow`, and configs also know it as `ban`, so either name decides.
        """
        self.check_names(name for name in ("allow", "ban") if name in self.forbid)
        if not self.permits("ban"):
            self.check_names(["allow"])

    def check_cost(self, samplers: Iterable[Sampler], end_tokens: Iterable[int] = ()) -> None:
        """Refuse samplers that cost too much together."""
        if (
            self.max_cost is None
            or (cost := estimate(samplers, end_tokens)).points <= self.max_cost
        ):
            return
        points = math.ceil(cost.points)
        what = "run" if cost.step > cost.preparation else "prepare"
        raise Refusal(
            f"The chain is too costly to {what}: its estimated cost is {points:,}, and "
            f"this server's max_cost is {self.max_cost:g}. Most of that is {cost.costliest}. Use "
            "fewer samplers, shorter lists, or a window.",
            "cost",
        )

    def bounded(self, sampler: Sampler) -> Sampler:
        """Return the sampler with the effort that `max_cost` allows it."""
        if self.max_cost is None:
            return sampler
        try:
            return sampler.with_effort(max(int(self.max_cost // limits.MAX_COST), 1))
        except SamplerError as error:
            if is_passing(error):
                raise
            raise Refusal(str(error), "cost") from None


def _names_in(key: str, names: Any) -> list[str]:
    if not isinstance(names, list | tuple):
        raise SamplerError(f"{key} must be a list of samplers' names; got {quote(names)}.")
    for name in names:
        if not isinstance(name, str) or name not in known_samplers():
            raise SamplerError(
                f"{key} has the unknown sampler {quote(name)}.{suggestion(name, known_samplers())}"
            )
    return list(names)
