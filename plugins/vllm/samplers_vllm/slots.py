"""Holds the chains of vLLM's request slots, and runs a step over them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from samplers import ChainLike
from samplers.toolkit import PackedRows, SlotBatch, to_device
from samplers_vllm.own_draws import OwnDraws


class Slots:
    """Maps vLLM's request slots to chains.

    `states` is vLLM's `LogitsProcRequestState`. A request has up to `most_rows` rows in a step.

    vLLM announces no request's end, so a slot keeps its chain until the next request takes it.
    """

    def __init__(
        self, states: Any, most_rows: int, tokenizer: Any = None, backend: str | None = None
    ) -> None:
        self._states, self._most_rows = states, most_rows
        self.batch = SlotBatch(states.max_num_reqs, tokenizer, backend)
        self._has_chain = bytearray(states.max_num_reqs)
        self._own_draws = OwnDraws(states)
        self._ending: dict[int, int] = {}  # the end token of each slot whose request has failed

    def clear(self, slot: int) -> None:
        self._has_chain[slot] = False
        self.batch.clear(slot)
        self._own_draws.outputs.pop(slot, None)
        self._ending.pop(slot, None)

    def add(
        self,
        slot: int,
        chain: ChainLike,
        seed: int,
        end_tokens: Sequence[int] | None,
        draws: bool = False,
    ) -> None:
        """Start a request in a clear slot. With `draws`, we draw its tokens in vLLM's place."""
        self.batch.add(slot, chain, seed=seed, end_tokens=end_tokens)
        self._has_chain[slot] = True
        if draws:
            self._own_draws.start(slot)

    def end(self, slot: int, token: int) -> None:
        """End a request by masking all but its end token: a processor has no other way."""
        self._ending[slot] = min(token, self._states.vocab_size - 1)

    def prompt(self, slot: int) -> list[int]:
        """Return a slot's prompt, waiting for the device. Call it after vLLM's staged writes."""
        return self._states.all_token_ids.gpu[slot, : self._states.prompt_len.np[slot]].tolist()

    def step(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        """Run the chains on one step's logits. `ctx` is vLLM's `LogitsContext`."""
        slots = ctx.idx_mapping_np
        if any(map(self._has_chain.__getitem__, slots.tolist())):
            rows = PackedRows(
                tokens=self._states.all_token_ids.gpu,
                prompt_lengths=self._states.prompt_len.gpu,  # vLLM binds it anew as requests arrive
                device_slots=ctx.expanded_idx_mapping,
                input_ids=ctx.input_ids,
                positions=ctx.pos,
                draft_counts=ctx.expanded_local_pos,
                request_slots=slots,
                max_lengths=ctx.seq_lens_upper_bound_np,
                most_rows=self._most_rows,
            )
            if self._own_draws.outputs:
                logits = self._own_draws.step(self.batch, logits, rows)
            else:
                logits = self.batch.process(logits, rows)
        if self._ending and not self._ending.keys().isdisjoint(slots.tolist()):
            self._end_rows(logits, ctx)
        return logits

    def _end_rows(self, logits: torch.Tensor, ctx: Any) -> None:
        """Mask all but the end token in the rows of failed requests.

        Only the device knows which rows a request has, so this goes over them all.
        """
        by_slot = np.full(self._states.max_num_reqs, -1)
        by_slot[list(self._ending)] = list(self._ending.values())
        tokens = to_device(logits, by_slot)[ctx.expanded_idx_mapping][:, None]
        is_ending, places = tokens >= 0, tokens.clamp(min=0)
        kept = logits.gather(1, places).masked_fill_(is_ending, 0)
        logits.masked_fill_(is_ending, -torch.inf).scatter_(1, places, kept)
