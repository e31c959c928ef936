"""The callback that the LLM API pickles with every request, and what it needs in a worker."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from samplers import SamplerError
from samplers.toolkit.serving import metrics, report_early_endings
from samplers_trtllm import runner
from samplers_trtllm.job import Job

METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


class Source(NamedTuple):
    """Names a tokenizer, with the engine's settings for loading it."""

    name: str
    trust_remote_code: bool = False
    revision: str | None = None


@dataclasses.dataclass(frozen=True)
class Callback:
    """Runs one request's chain. It stays small, and holds no tensor and no tokenizer."""

    job: Job
    source: Source | None
    metrics_folder: str | None = None  # of the server that sent it, if one did
    is_guided: bool = False  # whether the engine masks the row after us

    def __call__(
        self,
        req_id: int,
        logits: torch.Tensor,
        token_ids: Sequence[Sequence[int]],
        stream_ptr: int | None,
        client_id: int | None = None,
    ) -> None:
        if self.metrics_folder is not None:
            _count_endings_in(self.metrics_folder)
        try:
            job, own = self.job, _runner_for(self.source)
        except SamplerError as error:
            job, own = self.job._replace(fault=str(error)), _runner_for(None)
        own.run_one((req_id, logits, token_ids, job), stream_ptr)
        if self.is_guided:
            # If its mask left only dropped tokens, its draw would fail, and with it the batch.
            logits.clamp_(min=torch.finfo(logits.dtype).min / 2)


@functools.cache
def load(source: Source) -> Any:
    """Load a tokenizer as the engine did, once in each process."""
    try:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(
            source.name, trust_remote_code=source.trust_remote_code, revision=source.revision
        )
    except Exception as error:  # the hub, JSON and tokenizers each have their own
        raise SamplerError(
            f"the tokenizer {source.name!r:.200} does not load: {error!s:.200}"
        ) from None


@functools.cache
def _runner_for(source: Source | None) -> runner.Runner:
    return runner.Runner(source and load(source))


@functools.cache
def _count_endings_in(folder: str) -> None:
    if os.path.isdir(folder):  # MPI need not pass the variable on, and another node has no folder
        os.environ.setdefault(METRICS_VARIABLE, folder)
    elif not os.path.isdir(os.environ.get(METRICS_VARIABLE, os.curdir)):
        return
    report_early_endings()
    runner.ending_listeners.add(metrics.count_early_ending)
