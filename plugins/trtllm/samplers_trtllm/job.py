"""`Job`: a chain and how to run it, checked once."""

from __future__ import annotations

import hashlib
import pickle
import secrets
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
    digest: int  # of the chain and end tokens, and far quicker to compare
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
        chain, ends = compiled.chain, compiled.end_tokens
        return cls(
            chain, draw, checked_seed(seed), True, ends, needs, size, _digest_of(chain, ends)
        )

    def seed_for(self, req_id: int) -> int:
        """Return a request's seed, which is the same on every rank."""
        return self.seed + req_id * self.varies


def _digest_of(chain: Chain, end_tokens: tuple[int, ...]) -> int:
    """Return a digest of the chain and end tokens, or a random number if pickling fails."""
    try:
        return int.from_bytes(hashlib.sha256(pickle.dumps((chain, end_tokens))).digest(), "big")
    except Exception:  # a user's own sampler may hold anything
        return secrets.randbits(256)


def unwrapped(tokenizer: Any) -> Any:
    """Return the Hugging Face tokenizer inside the engine's wrapper.

    `LLM.tokenizer` passes on only some of the methods of the one inside it.
    """
    inner = getattr(tokenizer, "__dict__", {}).get("tokenizer")
    return inner if hasattr(inner, "get_vocab") else tokenizer
