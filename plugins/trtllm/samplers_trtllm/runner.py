"""One step for some requests. It never raises: that would fail every request in flight."""

from __future__ import annotations

import contextlib
import math
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from samplers_trtllm import streams
from samplers_trtllm.books import Books, Key, Prompts
from samplers_trtllm.job import Job
from samplers_trtllm.stage import Stage

_UNKNOWN = -1  # a draft token, which holds its place in the history and matches nothing


class Call(NamedTuple):
    req_id: int
    logits: torch.Tensor  # `[1, beams, vocab]`, `[beams, 1, vocab]` or `[1 + drafts, 1, vocab]`
    token_ids: Sequence[Sequence[int]]  # for each beam
    job: Job


class Runner:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._prompts, self._lock = tokenizer, Prompts(), threading.Lock()
        self._place: Any = None
        self._warned: set[str] = set()

    def run(self, calls: Sequence[Call], stream_ptr: int | None) -> None:
        if not calls:
            return
        device = calls[0].logits.device
        with self._lock, streams.on_stream(stream_ptr, device), torch.inference_mode():
            if self._place != (place := streams.place_of(device)):
                # Device memory stays with its stream, and all else can be built again.
                self._books, self._stage = Books(self._tokenizer, self._prompts), Stage()
                self._place = place
            for call in calls:
                if call.job.fault:
                    _end(call, call.job.fault)
            if sound := [call for call in calls if not call.job.fault]:
                self._run_or_end(sound)

    def _run_or_end(self, calls: Sequence[Call]) -> None:
        """The engine's tensors are written last, so after a fault each request can try alone."""
        try:
            self._step(calls)
        except Exception as error:
            if len(calls) == 1:
                _end(calls[0], error)
            for call in calls if len(calls) > 1 else ():
                self._run_or_end([call])

    def _step(self, calls: Sequence[Call]) -> None:
        tensors = [call.logits for call in calls]
        rows = self._stage.gather(tensors)
        keys: list[Key] = []
        drafts: list[list[int]] = []
        draws: list[bool] = []
        is_plain = len(rows) == len(calls)
        for req_id, logits, token_ids, job in calls:
            count, beams = 1 if is_plain else logits.shape[:-1].numel(), len(token_ids)
            if job.needs_tokens and (count > 1 or beams > 1):
                self._warn_of_hidden_tokens("beam search" if beams > 1 else "speculative decoding")
            for row in range(count):
                beam = min(row, beams - 1)
                keys.append((req_id, beam))
                drafts.append([_UNKNOWN] * (row - beam))
                draws.append(job.draws and beams == 1)  # beams are chosen by the engine alone
                self._books.update(keys[-1], job, token_ids[beam])
        self._books.evict(spared=len(keys))
        self._process(rows, keys, drafts if any(drafts) else None, draws)
        self._stage.scatter(tensors)

    def _process(self, rows: torch.Tensor, keys: list[Key], drafts: Any, draws: list[bool]) -> None:
        batch = self._books.batch
        if not any(draws):
            batch.process(rows, keys, drafts=drafts)
            return
        # A dead row on a device draws -1.
        tokens = batch.sample(rows, keys, drafts=drafts).clamp_(min=0)[:, None]
        if all(draws):
            rows.fill_(-math.inf).scatter_(1, tokens, 0)
        else:
            is_drawn = _upload(draws, rows.device)[:, None]
            kept = rows.gather(1, tokens)
            rows.masked_fill_(is_drawn, -math.inf).scatter_(1, tokens, kept)

    def _warn_of_hidden_tokens(self, decoding: str) -> None:
        if decoding in self._warned:
            return
        self._warned.add(decoding)
        _warn(
            f"Under {decoding} TensorRT-LLM withholds some of a row's tokens, so penalties, DRY, "
            "Mirostat and the like are not exact, and a grammar may end its request early."
        )


def _end(call: Call, reason: object) -> None:
    """A callback has no other way to end a request than to leave it only an end token."""
    logits, end_tokens = call.logits, call.job.end_tokens
    is_known = bool(end_tokens) and end_tokens[0] < logits.shape[-1]
    outcome = (
        "is being ended" if is_known else "goes on without its chain, for want of an end token"
    )
    _warn(f"A request {outcome}: {reason!s:.300}")
    if is_known:
        logits.fill_(-math.inf)[..., end_tokens[0]].fill_(0)


def _warn(message: str) -> None:
    with contextlib.suppress(RuntimeWarning):  # under a filter that makes errors of warnings
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _upload(flags: list[bool], device: torch.device) -> torch.Tensor:
    # A new pinned tensor is safe: torch keeps its memory until the copy is done.
    staged = torch.tensor(flags, device="cpu", pin_memory=device.type == "cuda")
    return staged.to(device, non_blocking=True)
