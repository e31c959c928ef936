"""The chains in vLLM's request slots, and a step over them. Only grammars read a tensor."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from samplers import Batch, ChainLike, History, SamplerError
from samplers.toolkit.adapting import beside, force

_NO_CHAIN = _NO_TOKEN = -1


@dataclasses.dataclass(slots=True)
class _Lineup:
    """What a step can reuse while the same requests come in the same order."""

    slots: list[int]
    keys: tuple[int, ...]
    has_chains: bool
    history: History | None = None


class Slots:
    """`states` is vLLM's `LogitsProcRequestState`. A request has up to `most_rows` rows in a step.

    vLLM announces no request's end, so a slot keeps its chain until the next request takes it.
    """

    def __init__(self, states: Any, most_rows: int, batch: Batch) -> None:
        self._states, self._most_rows, self._batch = states, most_rows, batch
        self._batch.add(_NO_CHAIN, None)
        self._lineup: _Lineup | None = None
        self._refused: tuple[Any, str] | None = None
        # Without drafts the host's bounds are exact, which on a CPU spares the step all of torch.
        self._bounds_are_ends = most_rows == 1 and states.device.type == "cpu"
        self._ending: dict[int, int] = {}  # the end token of each slot whose request has failed

    def clear(self, slot: int) -> None:
        if slot in self._batch:
            self._batch.remove(slot)
            self._lineup = None
        self._ending.pop(slot, None)

    def add(self, slot: int, chain: ChainLike, seed: int, end_tokens: Sequence[int] | None) -> None:
        # A request with many prompts or samples must not make the batch wait for each refusal.
        if self._refused and self._refused[0] == (chain, end_tokens):
            raise SamplerError(self._refused[1])
        try:
            self._batch.add(slot, chain, seed=seed, end_tokens=end_tokens)
        except SamplerError as error:
            self._refused = (chain, end_tokens), str(error)
            raise
        self._lineup = None

    def end(self, slot: int, token: int) -> None:
        """Leave the request only its end token: a processor has no other way to end one."""
        self._ending[slot] = min(token, self._states.vocab_size - 1)

    def prompt(self, slot: int) -> list[int]:
        """It is there once vLLM has applied its staged writes. This waits for the device."""
        return self._states.all_token_ids.gpu[slot, : self._states.prompt_len.np[slot]].tolist()

    def step(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        """`ctx` is vLLM's `LogitsContext`."""
        slots, lineup = ctx.idx_mapping_np.tolist(), self._lineup
        if lineup is None or lineup.slots != slots:
            keys = tuple(slot if slot in self._batch else _NO_CHAIN for slot in slots)
            lineup = self._lineup = _Lineup(slots, keys, any(key != _NO_CHAIN for key in keys))
        if lineup.has_chains:
            step = self._plain_step if logits.shape[0] == len(slots) else self._step_with_drafts
            logits = step(logits, ctx, lineup)
        if self._ending and not self._ending.keys().isdisjoint(slots):
            tokens = np.full(self._states.max_num_reqs, _NO_TOKEN)
            tokens[list(self._ending)] = list(self._ending.values())
            force(beside(logits, tokens)[ctx.expanded_idx_mapping], logits)
        return logits

    def _plain_step(self, logits: torch.Tensor, ctx: Any, lineup: _Lineup) -> torch.Tensor:
        if lineup.history is None:
            slots = ctx.expanded_idx_mapping.to(torch.int64, copy=True)
            ends = torch.empty_like(slots)
            lineup.history = self._history(slots, ends.numpy() if self._bounds_are_ends else ends)
        history, bounds = lineup.history, ctx.seq_lens_upper_bound_np[: len(lineup.keys)]
        if self._bounds_are_ends:
            history.ends[:] = bounds
        else:
            torch.add(ctx.pos, 1, out=history.ends)
        history.max_length = bounds.tolist()
        return self._batch.process(logits, lineup.keys, history=history)

    def _step_with_drafts(self, logits: torch.Tensor, ctx: Any, lineup: _Lineup) -> torch.Tensor:
        """Only the device knows how many rows each request has, unless all have the most.

        So each request with a chain gets the same number, by repeating its last row.
        """
        keys, bounds = np.array(lineup.keys), ctx.seq_lens_upper_bound_np[: len(lineup.keys)]
        width = min(self._most_rows, len(logits) - len(keys) + 1)
        if len(logits) == len(keys) * self._most_rows:
            rows = torch.arange(len(logits), device=logits.device)
            history = self._draft_history(ctx, rows, bounds.repeat(width))
            return self._batch.process(logits, keys.repeat(width), history=history)
        chosen = np.flatnonzero(keys != _NO_CHAIN)
        rows = _rows_of(beside(logits, chosen), ctx.expanded_local_pos, width)
        history = self._draft_history(ctx, rows, bounds[chosen].repeat(width))
        result = self._batch.process(logits[rows], keys[chosen].repeat(width), history=history)
        return logits.index_copy_(0, rows, result)

    def _draft_history(self, ctx: Any, rows: torch.Tensor, bounds: Any) -> History:
        """A request's first row feeds its last stored token, and each later row one draft."""
        drafted = ctx.expanded_local_pos[rows]
        history = self._history(ctx.expanded_idx_mapping[rows], ctx.pos[rows] + 1 - drafted)
        history.drafts, history.draft_ends = ctx.input_ids, rows + 1
        history.draft_starts, history.max_length = history.draft_ends - drafted, bounds
        return history

    def _history(self, slots: torch.Tensor, ends: Any) -> History:
        # vLLM binds `prompt_len.gpu` anew as requests arrive.
        prompt_ends = self._states.prompt_len.gpu.index_select(0, slots).long()
        tokens = self._states.all_token_ids.gpu
        return History(tokens, slots=slots, prompt_ends=prompt_ends, ends=ends)


def _rows_of(requests: torch.Tensor, places: torch.Tensor, width: int) -> torch.Tensor:
    """`width` rows for each request, given each row's place among those of its request."""
    owners = (places == 0).cumsum(0) - 1
    firsts = torch.searchsorted(owners, requests)
    lasts = torch.searchsorted(owners, requests, right=True) - 1
    steps = torch.arange(width, device=places.device)
    return torch.minimum(firsts[:, None] + steps, lasts[:, None]).flatten()
