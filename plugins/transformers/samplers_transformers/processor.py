"""`Processor`: a chain as one of transformers' logits processors."""

from __future__ import annotations

from typing import Any

import torch
from transformers import LogitsProcessor

from samplers import SamplerError
from samplers.toolkit import EndTokens, force, to_device
from samplers_transformers.decoding_check import PlainDecodingCheck
from samplers_transformers.job import Chains, Job, Seeds
from samplers_transformers.prompts import Prompts
from samplers_transformers.watermarks import marks_for, watermark_after


class Processor(LogitsProcessor):  # type: ignore[misc]
    """Runs a chain in a `LogitsProcessorList`. It serves one `generate` call; then `reset` it.

    It cannot switch off the engine's own sampling: `top_k=50`, the model's `generation_config` and
    a pipeline's temperature still act. `generate_kwargs` does, and describes the other arguments.
    `num_beams` must be that of the `generate` call, since a processor is not told of beams.
    """

    def __init__(
        self,
        chain: Chains,
        tokenizer: Any = None,
        *,
        seed: Seeds = None,
        attention_mask: Any = None,
        end_tokens: EndTokens = None,
        num_beams: int = 1,
    ) -> None:
        self._job = Job.checked(chain, tokenizer, seed, attention_mask, end_tokens, num_beams)
        self._run: _Run | None = None

    @classmethod
    def _for_job(cls, job: Job) -> Processor:
        processor = cls.__new__(cls)
        processor._job, processor._run = job, None
        return processor

    def reset(self) -> None:
        """Take the next call as the start of a new `generate`."""
        self._run = None

    # The engine refuses a processor with any third parameter, even `**kwargs`.
    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if self._run is None:
            self._run = _Run(self._job, input_ids, scores, watermark_after(self))
        return self._run.step(input_ids, scores)

    def _forced(self, input_ids: torch.Tensor, rows: list[int]) -> list[int]:
        return self._run.forced(input_ids, rows) if self._run else []

    # lm-evaluation-harness batches the requests whose processors are equal and hash alike.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Processor) and self._job == other._job

    def __hash__(self) -> int:
        return hash(self._job)

    def __repr__(self) -> str:
        return f"Processor({list(map(str, self._job.chains))}, seed={list(self._job.seeds)})"


class _Run:
    """Holds the state of one `generate` call. Steps may repeat unless a chain is stateful."""

    def __init__(
        self, job: Job, input_ids: torch.Tensor, scores: torch.Tensor, watermark: Any
    ) -> None:
        pad_token = getattr(job.tokenizer, "pad_token_id", None)
        self._prompts = Prompts(input_ids, job.attention_mask, pad_token)
        self._width = scores.shape[-1]
        self._check_decoding = PlainDecodingCheck(job.chains)
        self._batch, draws = job.start(len(input_ids))
        self._mark_before_chain, self._mark_before_draw = marks_for(
            watermark, job.chains_by_row(len(input_ids)), draws, scores.device
        )
        self._extended_to = [self._prompts.length] * len(input_ids)
        self._draws_all, self._drawn_rows = all(draws), None
        if any(draws):
            self._drawn_rows = to_device(
                scores, [row for row, is_ours in enumerate(draws) if is_ours]
            )

    def step(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self._check(input_ids, scores)
        self._check_decoding(input_ids, scores)
        # `scores` is the very tensor that `output_logits` returns.
        history, scores = self._prompts.history(input_ids), scores.detach().clone()
        if self._mark_before_chain:
            scores = self._mark_before_chain(input_ids, scores)
        if self._drawn_rows is None:
            return self._batch.process(scores, history=history)
        if self._mark_before_draw:
            scores = self._mark_before_draw(input_ids, self._batch.process(scores, history=history))
            tokens = self._batch.draw(scores, history=history)
        else:
            tokens = self._batch.sample(scores, history=history, write=not self._draws_all)
        # `generate` takes no generator: it can be made to pick our token only by leaving no other.
        return force(tokens[self._drawn_rows], scores, self._drawn_rows)

    def forced(self, input_ids: torch.Tensor, rows: list[int]) -> list[int]:
        """Return the next token of each of `rows`, or `[]` unless a grammar forces them all.

        It is for a loop in which rows only grow.
        """
        tokens = []
        for row in rows:
            self._batch.extend(row, input_ids[row, self._extended_to[row] :].tolist())
            self._extended_to[row] = input_ids.shape[1]
            run = self._batch.forced(row)
            if not run or run[0] >= self._width:
                return []
            tokens.append(run[0])
        return tokens

    def _check(self, input_ids: torch.Tensor, scores: torch.Tensor) -> None:
        if scores.shape[-1] != self._width:
            raise SamplerError(
                f"The vocabulary changed from {self._width} to {scores.shape[-1]} tokens. An "
                "assistant model must have the same tokenizer and vocabulary as the main model."
            )
        prompts, (rows, length) = self._prompts, input_ids.shape
        if rows != prompts.rows or length < prompts.length:
            raise SamplerError(
                f"A Processor serves one generate call: it began with {prompts.rows} rows of "
                f"{prompts.length} tokens and now got {rows} of {length}. Call reset() between "
                "calls, or use generate_kwargs."
            )
