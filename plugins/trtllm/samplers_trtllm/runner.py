"""Runs one sampling step. It never raises, since that would fail every request in flight."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from samplers.toolkit import SeparateRows, warn
from samplers_trtllm import streams
from samplers_trtllm.books import Key, Prompts, RequestTable
from samplers_trtllm.job import Job

_UNKNOWN = -1  # a draft token, which holds its place in the history and matches nothing

ending_listeners: set[Callable[[str], None]] = set()  # told of each request that a fault ends

# A request's id, logits, tokens for each beam, and job. The logits are `[1, beams, vocab]`,
# `[beams, 1, vocab]` or `[1 + drafts, 1, vocab]`.
RequestStep = tuple[int, torch.Tensor, Sequence[Sequence[int]], Job]


class Runner:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._prompts, self._lock = tokenizer, Prompts(), threading.Lock()
        self._place: Any = None
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the requests, for the copy that the LLM API sends to its workers."""
        return Runner, (self._tokenizer,)

    def run(self, calls: Sequence[RequestStep], stream_ptr: int | None) -> None:
        if not calls:
            return
        device = calls[0][1].device
        with self._lock, streams.on_stream(stream_ptr, device), torch.inference_mode():
            self._table_on(device)
            for _, logits, _, job in calls:
                if job.fault:
                    _end(logits, job.end_tokens, job.fault)
            if valid := [call for call in calls if not call[-1].fault]:
                self._run_or_end(valid)

    def run_one(self, call: RequestStep, stream_ptr: int | None) -> None:
        """Run a step for one request. A single row is changed in place, with no copy."""
        req_id, logits, token_ids, job = call
        if job.draws or job.fault or logits.shape[:-1] != (1, 1):
            return self.run([call], stream_ptr)
        # Entering either context takes longer than a launch, and PyTorch's backend needs neither.
        if stream_ptr is not None or not torch.is_inference_mode_enabled():
            with streams.on_stream(stream_ptr, logits.device), torch.inference_mode():
                return self.run_one(call, None)
        with self._lock:
            table, row = self._table_on(logits.device), logits[0]
            try:
                key = table.update_alone(req_id, job, token_ids[0])
                if job.size and job.size < row.shape[1]:
                    row[:, job.size :].fill_(-math.inf)
                table.batch.process(row, [key])
            except Exception as error:
                _end(logits, job.end_tokens, error)

    def _table_on(self, device: torch.device) -> RequestTable:
        if self._place != (place := streams.place_of(device)):
            # Device memory stays with its stream, and all else can be built again.
            self._table, self._place = RequestTable(self._tokenizer, self._prompts), place
        return self._table

    def _run_or_end(self, calls: Sequence[RequestStep]) -> None:
        """Run a step, and end only the requests that fail.

        The engine's tensors are written last, so after a fault each request can try alone.
        """
        try:
            self._step(calls)
        except Exception as error:
            if len(calls) == 1:
                [(_, logits, _, job)] = calls
                _end(logits, job.end_tokens, error)
            for call in calls if len(calls) > 1 else ():
                self._run_or_end([call])

    def _step(self, calls: Sequence[RequestStep]) -> None:
        tensors = [logits for _, logits, _, _ in calls]
        if sum(map(torch.Tensor.numel, tensors)) == len(calls) * tensors[0].shape[-1]:
            keys = [self._table.update(req_id, 0, job, ids[0]) for req_id, _, ids, job in calls]
            drafts, draws = None, [job.draws and len(ids) == 1 for _, _, ids, job in calls]
        else:
            keys, drafts, draws = map(
                list, zip(*itertools.chain.from_iterable(map(self._rows_of, calls)), strict=True)
            )
        self._table.flush()
        self._table.evict(spared=len(keys))
        known = max(job.size or 0 for _, _, _, job in calls)
        # All the calls have the same end tokens.
        end_token = next(iter(calls[0][-1].end_tokens), tensors[0].shape[-1])
        rows = SeparateRows(tensors, draws, known=known, end_token=end_token)
        self._table.batch.process(rows, keys, drafts=drafts)

    def _rows_of(self, call: RequestStep) -> Iterator[tuple[Key, list[int], bool]]:
        """Yield each beam's or draft's key, its draft tokens, and whether we sample it."""
        req_id, logits, token_ids, job = call
        count, beams = logits.shape[:-1].numel(), len(token_ids)
        if job.needs.reads_tokens and count > 1:
            self._warn_of_hidden_tokens("beam search" if beams > 1 else "speculative decoding")
        for row in range(count):
            beam = min(row, beams - 1)
            key = self._table.update(req_id, beam, job, token_ids[beam], beams > 1)
            yield key, [_UNKNOWN] * (row - beam), job.draws and beams == 1  # beams are the engine's

    def _warn_of_hidden_tokens(self, decoding: str) -> None:
        if decoding in self._warned:
            return
        self._warned.add(decoding)
        warn(
            f"Under {decoding} TensorRT-LLM withholds some of a row's tokens, so penalties, DRY, "
            "Mirostat and the like are not exact, and a grammar ends its request too early."
        )


def _end(logits: torch.Tensor, end_tokens: Sequence[int], reason: object) -> None:
    """End a request by masking all but an end token: a callback has no other way."""
    is_known = bool(end_tokens) and end_tokens[0] < logits.shape[-1]
    outcome = (
        "is being ended" if is_known else "goes on without its chain, for want of an end token"
    )
    warn(f"A request {outcome}: {reason!s:.300}")
    for listener in ending_listeners:
        listener("chain_failed")
    if is_known:
        logits.fill_(-math.inf)[..., end_tokens[0]].fill_(0)
