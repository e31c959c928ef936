"""Runs all the rows that have a chain through one processor, in each of SGLang's schedulers.

An exception that escaped from here would stop the server, so a fault aborts its requests instead.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
import torch
from sglang.srt.managers.req_types import FINISH_ABORT
from sglang.srt.runtime_context import get_parallel
from sglang.srt.sampling.custom_logit_processor import CustomLogitProcessor
from sglang.srt.sampling.sampling_batch_info import ProcessorRows
from sglang.srt.sampling.sampling_params import TOP_K_ALL, UNCOMMITTED_OUTPUT_IDS_KEY
from sglang.srt.utils.device import async_h2d

from samplers import SamplerError
from samplers.toolkit import ranks
from samplers.toolkit.serving import metrics, readable_tokenizer, report_early_endings
from samplers_sglang.books import Entry, RequestTable
from samplers_sglang.marks import MARK, settings_in

_ENTRY = "samplers_entry"  # in `custom_params`, which is all that a row comes with
_BYPASSED = (
    "This server's front end does not pass requests through the samplers plugin, so the chain "
    "would not run. Unset SGLANG_RUST_SERVER."
)

_log = logging.getLogger("samplers.sglang")


class _Processor(CustomLogitProcessor):  # type: ignore[misc]
    supports_uncommitted_output_ids = True  # or SGLang gives up overlap, and all drafts
    table = RequestTable(None, None)  # until the scheduler has started
    is_warm = False

    def __call__(self, logits: torch.Tensor, params: list[dict[str, Any]]) -> torch.Tensor:
        try:
            tails = [row.get(UNCOMMITTED_OUTPUT_IDS_KEY, ()) for row in params]
            return self.table.step(logits, [row[_ENTRY].entry for row in params], tails)
        except Exception as error:
            for row in params:
                _abort(row["__req__"], error)
            return logits


class _Opened(NamedTuple):
    """Marks a request as added. A client cannot send a value of this type."""

    entry: Entry | None


_processor = _Processor()


def open_books(_: None, scheduler: Any, *args: Any, **kwargs: Any) -> None:
    """Create the request table, once the scheduler has its tokenizer."""
    tokenizer, marker = scheduler.tokenizer, scheduler.model_config.think_end_ids
    end_of_thought = tokenizer.decode(marker) if marker and tokenizer is not None else None
    _processor.table = RequestTable(
        readable_tokenizer(tokenizer), end_of_thought, _markers(tokenizer)
    )
    report_early_endings()


def _markers(tokenizer: Any) -> tuple[str, str] | None:
    """Return the texts that open and close a thought, if the server has a reasoning parser."""
    from sglang.srt.parser.reasoning_parser import ReasoningParser
    from sglang.srt.runtime_context import get_serving

    if tokenizer is None or not (name := get_serving().reasoning_parser):
        return None
    detector = ReasoningParser(name, tokenizer=tokenizer).detector
    return detector.think_start_token, detector.think_end_token


def warm_up(_: Any, runner: Any, *args: Any, **kwargs: Any) -> None:
    """Compile the kernels on SGLang's sampling stream, before it finally sizes its cache."""
    if not _processor.is_warm and runner.is_generation and runner.pp_group.is_last_rank:
        _processor.table.warm_up(runner.model_config.vocab_size, runner.device)
        _processor.is_warm = True


def start(_: None, scheduler: Any, *args: Any, **kwargs: Any) -> None:
    parallel = get_parallel()
    ranks.declare_first(parallel.attn_tp_rank == parallel.attn_cp_rank == 0)
    warm_up(None, scheduler.tp_worker.model_runner)  # some draft workers warm up in their own way


def launch(_: None, info: Any, reqs: list[Any], *args: Any, **kwargs: Any) -> None:
    """Attach our processor to the rows that have a chain, before each step."""
    _processor.table.close_collected()
    rows = [
        row for row, req in enumerate(reqs) if req.sampling_params.custom_params and _is_ours(req)
    ]
    if not rows:
        return
    # SGLang has made these itself if clients may send processors.
    if not info.facts.custom_logit_processor:
        on_device = async_h2d(rows, dtype=torch.long, device=info.device)
        info.custom_params = [req.sampling_params.custom_params for req in reqs]
        info.custom_logit_processors = [ProcessorRows(_processor, rows, on_device)]
        info.facts = msgspec.structs.replace(info.facts, custom_logit_processor=True)
    # Our `top_k=1` is only a shortcut for a greedy batch, since such a row has one live token. In
    # any other, it would make SGLang sort every row, which also changes its seeded tokens.
    if not info.facts.all_greedy and not any(map(_needs_top_k, reqs)):
        info.facts = msgspec.structs.replace(info.facts, need_top_k=False)


def _needs_top_k(req: Any) -> bool:
    return bool(req.custom_logit_processor != MARK and req.sampling_params.top_k != TOP_K_ALL)


def _is_ours(req: Any) -> bool:
    """Return whether a request has a chain, and add it to the table when first seen."""
    params = req.sampling_params.custom_params
    if req.custom_logit_processor != MARK:
        if not req.to_finish and settings_in(params, req.custom_logit_processor):
            _abort(req, SamplerError(_BYPASSED))
        return False
    if not isinstance(params.get(_ENTRY), _Opened):
        try:
            params[_ENTRY] = _Opened(_processor.table.open(req))
        except Exception as error:
            params[_ENTRY] = _Opened(None)
            _abort(req, error)
    return True


def rest(*_: Any, **__: Any) -> None:
    """Remove finished requests when idle, since SGLang keeps them until others arrive."""
    _processor.table.close_finished()


def look_up(original: Callable[..., Any], cls: type, text: str) -> Any:
    return _processor if text == MARK else original(cls, text)


def _abort(req: Any, error: Exception) -> None:
    is_expected = isinstance(error, SamplerError)
    _log.error("Aborting a request whose chain cannot run: %s", error, exc_info=not is_expected)
    metrics.count_early_ending("chain_failed")
    status = HTTPStatus.BAD_REQUEST if is_expected else HTTPStatus.INTERNAL_SERVER_ERROR
    req.request_finish(FINISH_ABORT(f"The chain cannot run: {error!s:.300}", status))
