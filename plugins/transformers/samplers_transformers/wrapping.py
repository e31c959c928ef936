"""`Wrapped`: one of transformers' logits processors as a sampler."""

from collections.abc import Callable
from typing import Any

import torch
from pydantic.dataclasses import dataclass

from samplers import Sampler, SamplerError, Vocabulary
from samplers.primitives import Call, Primitive, Recent


@dataclass(frozen=True)
class Wrapped(Sampler):
    """Run a transformers `LogitsProcessor` at this place in the chain.

    It is called for one row at a time, with that row's whole prompt and output as `input_ids` and
    no padding. All rows share it, so it must keep no state. Chain text cannot name it.
    """

    processor: Callable[..., Any]

    def __post_init__(self) -> None:
        if isinstance(self.processor, type):
            name = self.processor.__name__
            raise ValueError(f"processor must be an instance, as in {name}(...); got the class.")

    def lower(self, vocabulary: Vocabulary) -> list[Primitive]:
        return [Call(self._process, window=None)]

    def __str__(self) -> str:
        return f"wrapped(<{type(self.processor).__name__}>)"  # on purpose, no parser takes this

    def _process(self, xp: Any, logits: Any, history: Recent) -> torch.Tensor:
        if not isinstance(logits, torch.Tensor):
            raise SamplerError(f"{self} needs torch tensors; got {type(logits).__name__}.")
        lengths = (history.tokens >= 0).sum(1).tolist()
        rows = zip(history.tokens, lengths, logits, strict=True)
        # The history is newest first. The clone lets a processor write in place under autograd.
        return torch.cat(
            [self.processor(ids[None, :length].flip(1), x[None].clone()) for ids, length, x in rows]
        )
