"""`Job`: what the caller asked for, checked once and shared by every `generate` that uses it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch

from samplers import Batch, Chain, ChainLike, SamplerError, parse
from samplers.toolkit import EndTokens, checked_seed, compile, refuse_memory

Chains = ChainLike | Sequence[ChainLike]
Seeds = int | Sequence[int | None] | None

_T = TypeVar("_T")

# Copies of a prompt count up from its seed in this step, so that they miss the next prompt's.
_SEED_STEP = 0x9E3779B97F4A7C15


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    chains: tuple[Chain, ...]
    seeds: tuple[int | None, ...]
    tokenizer: Any
    attention_mask: torch.Tensor | None
    end_tokens: tuple[int, ...] | None
    num_beams: int
    do_sample: bool = True

    @classmethod
    def checked(
        cls,
        chain: Chains,
        tokenizer: Any,
        seed: Seeds,
        attention_mask: Any,
        end_tokens: EndTokens,
        num_beams: int,
    ) -> Job:
        chains, seeds = tuple(map(parse, _as_tuple(chain))), _as_tuple(seed)
        if min(len(chains), len(seeds)) != 1 and not len(chains) == len(seeds) > 0:
            raise SamplerError(
                "chain and seed must each be one value or one per prompt; "
                f"got {len(chains)} chains and {len(seeds)} seeds."
            )
        if not isinstance(num_beams, int) or num_beams < 1:
            raise SamplerError(f"num_beams must be an integer, 1 or more; got {num_beams!r:.80}.")
        if num_beams > 1:
            refuse_memory(chains, f"beam search (num_beams={num_beams})", "Leave out num_beams")
        if isinstance(end_tokens, Iterable) and not hasattr(end_tokens, "tolist"):
            end_tokens = list(end_tokens)  # it may be an iterator, which can be read only once
        ends = None if end_tokens is None else _as_tuple(end_tokens)
        for one_chain in chains:  # refuses now whatever would otherwise fail inside `generate`
            compile(one_chain, tokenizer, ends)
        seeds = tuple(None if one is None else checked_seed(one) for one in seeds)
        job = cls(chains, seeds, tokenizer, _as_mask(attention_mask), ends, num_beams)
        if job.attention_mask is not None and job._prompts not in (1, len(job.attention_mask)):
            raise SamplerError(
                f"attention_mask has {len(job.attention_mask)} rows, but there are chains or "
                f"seeds for {job._prompts} prompts."
            )
        return job

    def start(self, rows: int) -> tuple[Batch, list[bool]]:
        """Return a batch with a request for each row, and whether we sample each row's token."""
        if rows % self._prompts:
            raise SamplerError(
                f"There are chains or seeds for {self._prompts} prompts, but generate has {rows} "
                "rows. Give one value, or one for each prompt of a single generate call."
            )
        batch, draws = Batch(self.tokenizer), []
        seeds = [_random_seed() if seed is None else seed for seed in self.seeds]
        for row in range(rows):
            chain, seed = _for_row(self.chains, row, rows), _for_row(seeds, row, rows)
            # Beams change rows from step to step, so those of one prompt must share a seed.
            copy = row % (rows // len(seeds)) // self.num_beams
            batch.add(row, chain, seed=seed + copy * _SEED_STEP, end_tokens=self.end_tokens)
            # The engine would break a greedy chain's ties at random.
            draws.append(chain.greedy or _for_row(self.seeds, row, rows) is not None)
        engine_chooses = self.num_beams > 1 or not self.do_sample
        return batch, [False] * rows if engine_chooses else draws

    def chains_by_row(self, rows: int) -> list[Chain]:
        return [_for_row(self.chains, row, rows) for row in range(rows)]

    @property
    def _prompts(self) -> int:
        return max(len(self.chains), len(self.seeds))

    def _values(self) -> tuple[Any, ...]:
        tokenizer = id(self.tokenizer)
        return self.chains, self.seeds, tokenizer, self.end_tokens, self.num_beams, self.do_sample

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Job) or self._values() != other._values():
            return False
        ours, theirs = self.attention_mask, other.attention_mask
        if ours is None or theirs is None or ours is theirs:
            return ours is theirs
        return torch.equal(ours, theirs.to(ours.device))

    def __hash__(self) -> int:
        return hash(self._values())

    def __deepcopy__(self, memo: dict[int, Any]) -> Job:
        return self  # nothing in it changes, and a tokenizer is slow to copy and to index


def _for_row(values: Sequence[_T], row: int, rows: int) -> _T:
    """Return the value for a row's prompt.

    `generate` repeats each prompt in place, for beams and return sequences: a, a, b, b.
    """
    return values[row * len(values) // rows]


def _random_seed() -> int:
    """Return a seed from torch's generator, so that `torch.manual_seed` reproduces a run."""
    return int(torch.randint(2**63 - 1, (), device="cpu"))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(value) if isinstance(value, list | tuple | range) else (value,)


def _as_mask(given: Any) -> torch.Tensor | None:
    if given is None:
        return None
    try:
        mask = torch.as_tensor(given) != 0
    except (TypeError, ValueError, RuntimeError):
        mask = None
    if mask is None or mask.ndim != 2 or not len(mask):
        raise SamplerError(
            "attention_mask must have the shape [prompts, length], as a tokenizer returns it "
            "with padding=True."
        )
    return mask
