"""Whether a server can run a chain, found out before a request depends on it."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from samplers.batch import Batch
from samplers.chain import Chain
from samplers.errors import SamplerError
from samplers.toolkit.serving.start_up import warm_up_chains


class Trial:
    """Refuses in a server's front what needs the tokenizer, and a worker could only fail on."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # One request comes many times: for each prompt and each sample.
        self._refusal = functools.lru_cache(16)(self._find_refusal)
        warm_up_chains(tokenizer)

    def __call__(self, chain: Chain, end_tokens: Iterable[int]) -> None:
        if refusal := self._refusal(chain, tuple(end_tokens)):
            raise SamplerError(refusal)

    def _find_refusal(self, chain: Chain, end_tokens: tuple[int, ...]) -> str | None:
        try:
            Batch(self._tokenizer).add(0, chain, end_tokens=end_tokens)
        except SamplerError as error:
            return str(error)
        return None


def check_memory(chain: Chain, obstacle: str | None) -> None:
    """`obstacle` names what the server does, if anything, that memory cannot follow."""
    if obstacle and chain.has_memory:
        raise SamplerError(
            f"mirostat and adaptive_p cannot follow {obstacle}, which this server uses. "
            "Take them out of the chain."
        )


def check_sole_constraint(chain: Chain, engines_own: str | None) -> None:
    """`engines_own` names the request's field that has the engine constrain the output, if any."""
    if engines_own and chain.has_grammar:
        raise SamplerError(
            f"The chain has a grammar, and {engines_own} is a second constraint on the output. "
            "Send only one of them."
        )
