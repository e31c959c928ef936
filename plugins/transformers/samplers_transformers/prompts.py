"""Finds the prompts in `input_ids`, which `generate` passes with their padding and no mask."""

from __future__ import annotations

import torch

from samplers import History, SamplerError


class Prompts:
    """Locates the prompts in the first step of a `generate`, which holds nothing else."""

    def __init__(
        self, input_ids: torch.Tensor, mask: torch.Tensor | None, pad_token: int | None
    ) -> None:
        self.rows, self.length = input_ids.shape
        self._starts: torch.Tensor | int = 0
        self._packed: torch.Tensor | None = None
        # A mask of another width belongs to an encoder's text or to `inputs_embeds`.
        if mask is not None and mask.shape[1] == self.length:
            mask = self._for_each_row(mask.to(input_ids.device, non_blocking=not input_ids.is_cpu))
            self._starts = (~mask).sum(1)
            # A history is one unbroken run, so pads on the right or between turns move left.
            self._packed = input_ids.gather(1, mask.int().argsort(dim=1, stable=True))
        elif pad_token is not None:
            # No prompt is all padding: T5's decoder starts from a lone token with the pad's id.
            self._starts = ((input_ids[:, :-1] != pad_token).cumsum(1) == 0).sum(1)

    def history(self, input_ids: torch.Tensor) -> History:
        if self._packed is not None:
            input_ids = torch.cat([self._packed, input_ids[:, self.length :]], dim=1)
        return History(input_ids, starts=self._starts, prompt_ends=self.length)

    def _for_each_row(self, mask: torch.Tensor) -> torch.Tensor:
        copies, left_over = divmod(self.rows, len(mask))
        if left_over:
            raise SamplerError(
                f"attention_mask has {len(mask)} rows, but generate has {self.rows}. "
                "Pass the mask of the inputs that generate is given."
            )
        return mask[:, None].expand(-1, copies, -1).flatten(0, 1)
