"""`Processor`: the class that `--logits-processors` loads."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import torch
from vllm import SamplingParams
from vllm.logger import init_logger
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from samplers import Chain, SamplerError
from samplers.toolkit import ranks
from samplers.toolkit.serving import metrics, report_early_endings, starting_after, with_markers
from samplers_vllm import engine, params, thinking
from samplers_vllm.slots import Slots
from samplers_vllm.warm_up import warm_up

_log = init_logger("vllm.samplers")  # vLLM shows only the loggers under its own


class Processor(LogitsProcessor):  # type: ignore[misc]
    """Runs each request's chain. vLLM makes one in every worker; it needs the V2 model runner."""

    def __init__(self, vllm_config: Any, req_states: Any, *only_from_v1: Any) -> None:
        if only_from_v1:
            raise SamplerError(
                "samplers_vllm needs vLLM's V2 model runner, and this server runs V1. "
                "Set VLLM_USE_V2_MODEL_RUNNER=1, and vLLM will say what stands in the way."
            )
        engine.check_support(vllm_config)
        self._config = vllm_config
        ranks.declare_first(engine.is_first_rank(vllm_config))
        tokenizer = engine.tokenizer_of(vllm_config)
        most_rows = 1 + vllm_config.num_speculative_tokens
        self._slots = Slots(req_states, most_rows, tokenizer)
        if engine.samples_here(vllm_config):
            warm_up(self._slots, req_states, tokenizer)
        # Tensor-parallel ranks add the same requests in the same order, so they draw alike.
        replica = vllm_config.parallel_config.data_parallel_index
        self._seeds = random.Random(f"{vllm_config.model_config.seed} {replica}")
        is_awaited = thinking.is_awaited(vllm_config)
        self._thinking = thinking.Thinking(vllm_config) if is_awaited else None
        self._markers = thinking.markers_of(vllm_config)
        self._awaiting_prompts: dict[int, tuple[Chain, SamplingParams]] = {}
        report_early_endings()

    @classmethod
    def validate_params(cls, sampling_params: SamplingParams) -> None:
        params.take_over(sampling_params)

    def add_request(self, req_idx: int, sampling_params: SamplingParams) -> bool:
        self._slots.clear(req_idx)
        self._awaiting_prompts.pop(req_idx, None)
        with self._ending_on_error(req_idx, sampling_params):
            chain = params.chain_to_run(sampling_params)
            if not chain:
                return False
            engine.check_memory(chain, self._config, getattr(sampling_params, "watermarking", None))
            chain = with_markers(chain, self._markers)
            if chain.has_grammar and self._thinking:
                self._awaiting_prompts[req_idx] = chain, sampling_params
            else:
                self._add(req_idx, chain, sampling_params)
        return True

    def apply_staged_writes(self) -> None:
        """Add the requests that were waiting for their prompts, which vLLM has now stored."""
        while self._thinking and self._awaiting_prompts:
            slot, (chain, request) = self._awaiting_prompts.popitem()
            with self._ending_on_error(slot, request):
                marker = self._thinking.marker(self._slots.prompt(slot), request.extra_args)
                self._add(slot, starting_after(chain, marker) if marker else chain, request)

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        return self._slots.step(logits, ctx)

    def _add(self, slot: int, chain: Chain, request: SamplingParams) -> None:
        seed = self._seeds.getrandbits(64) if request.seed is None else request.seed
        draws = chain.has_grammar and engine.may_draw(chain, request, self._config)
        self._slots.add(slot, chain, seed, sorted(request.all_stop_token_ids) or None, draws)

    @contextlib.contextmanager
    def _ending_on_error(self, slot: int, request: SamplingParams) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one that escaped would stop the server
            is_expected = isinstance(error, SamplerError)
            _log.error(
                "Ending a request whose chain cannot run: %s", error, exc_info=not is_expected
            )
            metrics.count_early_ending("chain_failed")
            self._slots.end(slot, _end_token(request))


def _end_token(sampling_params: SamplingParams) -> int:
    """Return a token on which vLLM stops, if there is one: `ignore_eos` may leave none."""
    if sampling_params.eos_token_id is not None:
        return sampling_params.eos_token_id
    return min(sampling_params.stop_token_ids or sampling_params.all_stop_token_ids, default=0)


# Up to vLLM 0.33, V1 would refuse the class as "not a subclass", with no hint of the cause.
with contextlib.suppress(ImportError):
    from vllm.v1.sample.logits_processor import LogitsProcessor as _V1Processor

    _V1Processor.register(Processor)
