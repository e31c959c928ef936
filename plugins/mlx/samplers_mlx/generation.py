"""`Generation`: the two hooks of one sequence, and what they share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import mlx.core as mx

from samplers import Batch, Chain, ChainLike, History, SamplerError, parse
from samplers.toolkit import EndTokens, as_tokens, end_tokens_of, new_name, refuse_memory

_KEY = 0


class Generation:
    """Samples one sequence: `process` runs the chain, and `draw` then picks the token.

    It serves one sequence at a time, and starts afresh with the next.
    """

    def __init__(
        self,
        chain: ChainLike,
        tokenizer: Any,
        seed: int | None,
        prompt: Iterable[int] | None,
        end_tokens: EndTokens,
    ) -> None:
        self.chain, self._seed, self._batch = parse(chain), seed, Batch(tokenizer)
        self.end_tokens = end_tokens_of(tokenizer, end_tokens)
        self._prompt = (
            None if prompt is None else mx.array(as_tokens("prompt", prompt).tolist(), mx.int32)
        )
        # This refuses now whatever would otherwise fail inside the engine.
        self._batch.add(_KEY, self.chain, seed=seed, end_tokens=self.end_tokens)
        self.restart()

    def restart(self, name: str | None = None) -> None:
        self._batch.remove(_KEY)
        seed = seed_or_random(self._seed)
        self._name: str = name or new_name()
        self._batch.add(_KEY, self.chain, seed=seed, end_tokens=self.end_tokens, name=self._name)
        self._first: int | None = None  # how many tokens the first call had, all of them prompt
        self._length = 0  # and the last call
        self._history: History | None = None  # from `process`, until `draw` has used it

    def process(self, tokens: Any, logits: Any) -> Any:
        length = tokens.shape[0]
        # With a draft model the engine announces no start, and shows one token of the prompt.
        if length == 1 <= self._length:
            self.restart(self._name)  # it may only be checking its first drafts
        elif length <= self._length and self._first == 1:
            refuse_drafts(self.chain)
        elif self._first is not None and length != self._length + 1:
            self.restart()  # mlx-vlm announces no start either
        if self.chain.has_grammar:
            # The model then runs while the host makes the mask.
            mx.async_eval(logits)  # type: ignore[no-untyped-call, unused-ignore]
        self._first, self._length = length if self._first is None else self._first, length
        self._history = self._history_of(tokens.astype(mx.int32), self._first)
        # The engine would normalise bfloat16 in bfloat16, which loses much of the tail.
        return self._batch.process(logits.astype(mx.float32), history=self._history)

    def process_next(self, tokens: Any, logits: Any) -> Any:
        """Process a row of a batch, and refuse reuse, since nothing signals a new sequence."""
        if self._length and tokens.shape[0] != self._length + 1:
            raise SamplerError("These keywords have been used. Call insert_kwargs for each insert.")
        return self.process(tokens, logits)

    def draw(self, logprobs: Any) -> Any:
        history, self._history = self._history, None
        if history is not None:
            return as_ids(self._batch.draw(logprobs, history=history))
        if self._first is not None:
            raise SamplerError(
                "The sampler ran without its processor. Pass on all the keywords, and give your "
                "own processors as generate_kwargs(..., logits_processors=[...])."
            )
        # With embeddings and no prompt, the engine skips the processors on the first step.
        self._first, history = 0, self._history_of(mx.zeros(0, mx.int32), 0)
        return as_ids(self._batch.sample(logprobs.astype(mx.float32), history=history, write=False))

    def _history_of(self, tokens: Any, first: int) -> History:
        if self._prompt is None:
            return History(tokens[None], prompt_ends=first)
        whole = mx.concatenate([self._prompt, tokens[first:]])
        return History(whole[None], prompt_ends=len(self._prompt))


def seed_or_random(seed: int | None) -> int:
    """Return `seed`, or one from MLX's generator so that `mx.random.seed` reproduces a run."""
    if seed is not None:
        return seed
    high, low = map(int, mx.random.randint(0, 2**31 - 1, [2]))
    return high << 31 | low


def as_ids(drawn: Any) -> Any:
    """Return ids for mlx-lm, which does not check them: a fully masked row's -1 becomes 0."""
    return mx.maximum(drawn, mx.array([0], drawn.dtype)).astype(mx.uint32)


def refuse_drafts(chain: Chain) -> None:
    refuse_memory([chain], "speculative decoding", "Leave out draft_model")
