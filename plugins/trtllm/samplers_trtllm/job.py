"""`Job`: a chain and how to run it, checked once."""

from __future__ import annotations

from typing import Any, NamedTuple

from samplers import Chain, ChainLike, SamplerError
from samplers.toolkit import EndTokens, Needs, checked_seed, compile, vocabulary_size


class Job(NamedTuple):
    chain: Chain
    draws: bool
    seed: int
    varies: bool  # whether a request's id is added to the seed
    end_tokens: tuple[int, ...]
    needs: Needs
    size: int | None  # of the tokenizer's vocabulary, past which the engine pads its logits
    nonce: int = 0  # tells apart requests that have one id in different engines
    fault: str | None = None  # why its requests must be ended

    @classmethod
    def checked(
        cls, chain: ChainLike, tokenizer: Any, draw: bool | None, seed: int, end_tokens: EndTokens
    ) -> Job:
        if not isinstance(draw, bool | None):
            raise SamplerError(f"draw must be True, False or None; got {draw!r:.80}.")
        compiled = compile(chain, tokenizer, end_tokens)
        needs = compiled.needs
        draw = needs.reshapes if draw is None else draw
        size = vocabulary_size(tokenizer) if needs.acts and tokenizer is not None else None
        return cls(compiled.chain, draw, checked_seed(seed), True, compiled.end_tokens, needs, size)

    def seed_for(self, req_id: int) -> int:
        """From nothing that differs between ranks."""
        return self.seed + req_id * self.varies


def unwrapped(tokenizer: Any) -> Any:
    """`LLM.tokenizer` passes on only some of the methods of the one inside it."""
    inner = getattr(tokenizer, "__dict__", {}).get("tokenizer")
    return inner if hasattr(inner, "get_vocab") else tokenizer
