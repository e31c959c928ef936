"""Samples for requests with a grammar, so that a step need not wait for its forward pass.

A grammar needs the newest token on the host. Reading vLLM's copy waits for all that is queued on
the device. A token that we have drawn is sent to the host at once, ahead of the next forward pass.
"""

from __future__ import annotations

import array
from typing import Any, NamedTuple

import numpy as np
import torch

from samplers.toolkit import PackedRows, SlotBatch, force, to_device


class Download:
    """Copies a tensor to the host. `read` waits only for the work queued before the copy."""

    def __init__(self, values: torch.Tensor) -> None:
        self._values, self._done = values.to("cpu", non_blocking=True), None
        if not values.is_cpu:
            self._done = torch.Event(values.device)
            self._done.record()

    def read(self) -> list[int]:
        if self._done is not None:
            self._done.synchronize()
        return self._values.tolist()


class _Pending(NamedTuple):
    tokens: Download
    outputs: list[array.array[int] | None]  # which each extends. None if vLLM discards that draw


class OwnDraws:
    """Samples tokens in vLLM's place, and keeps a host copy of those requests' outputs.

    It handles only steps without drafts, in which the host knows each row's slot and length.
    """

    def __init__(self, states: Any) -> None:
        self._states = states
        self.outputs: dict[int, array.array[int]] = {}  # by slot
        self._pending: _Pending | None = None

    def start(self, slot: int) -> None:
        self.outputs[slot] = array.array("q")

    def step(self, batch: SlotBatch, logits: torch.Tensor, rows: PackedRows) -> torch.Tensor:
        """Process all rows, and in those that we sample, mask every token but the sampled one."""
        slots = rows.request_slots.tolist()
        ours = [row for row, slot in enumerate(slots) if slot in self.outputs]
        if not ours:
            return batch.process(logits, rows)
        self._collect()
        extended = [self._catch_up(slots[row], int(rows.max_lengths[row])) for row in ours]
        rows.outputs, places = self.outputs, to_device(logits, np.array(ours))
        tokens = batch.sample(logits, rows, write=len(ours) < len(slots))[places]
        self._pending = _Pending(Download(tokens), extended)
        return force(tokens, logits, places)

    def _collect(self) -> None:
        if self._pending:
            for output, token in zip(
                self._pending.outputs, self._pending.tokens.read(), strict=True
            ):
                if output is not None:
                    output.append(max(token, 0))  # vLLM draws 0 from a row with no live token
            self._pending = None

    def _catch_up(self, slot: int, length: int) -> array.array[int] | None:
        """Sync a slot's output with vLLM's, and return it if this step's token will extend it."""
        prompt, prefill = self._states.prompt_len.np[slot], self._states.prefill_len.np[slot]
        end = max(length, prefill)
        if len(self.outputs[slot]) != end - prompt:  # as after a preemption. This waits, once
            stored = self._states.all_token_ids.gpu[slot, prompt:end]
            self.outputs[slot] = array.array("q", stored.tolist())
        return self.outputs[slot] if length >= prefill else None
