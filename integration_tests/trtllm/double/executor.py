"""`tensorrt_llm.bindings.executor`, with the names of example_logits_processor.py 05316d3."""

import dataclasses
import itertools
import types
from typing import Any

from . import loop
from .sequence import Sequence


@dataclasses.dataclass(slots=True)
class SamplingConfig:
    beam_width: int = 1
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    repetition_penalty: float | None = None
    seed: int | None = None


@dataclasses.dataclass(slots=True)
class Request:
    input_token_ids: list[int]
    max_tokens: int
    sampling_config: SamplingConfig = dataclasses.field(default_factory=SamplingConfig)
    end_id: int | None = None
    logits_post_processor_name: str | None = None
    client_id: int | None = None


@dataclasses.dataclass(slots=True)
class LogitsPostProcessorConfig:
    """executor.h; tensorrtllm_backend's test_python_backend.py, v0.13.0."""

    processor_map: dict | None = None
    processor_batched: Any = None
    replicate: bool = True


@dataclasses.dataclass(slots=True)
class ExecutorConfig:
    logits_post_processor_config: LogitsPostProcessorConfig | None = None


@dataclasses.dataclass(slots=True)
class OldExecutorConfig:
    """tensorrtllm_backend's test_python_backend.py, v0.12.0."""

    logits_post_processor_map: dict | None = None
    logits_post_processor_batched: Any = None  # example_logits_processor.py 05316d3


class Executor:
    def __init__(self, model_path, model_type, executor_config):
        if isinstance(executor_config, OldExecutorConfig):
            config = LogitsPostProcessorConfig(
                executor_config.logits_post_processor_map,
                executor_config.logits_post_processor_batched,
            )
        else:
            config = executor_config.logits_post_processor_config or LogitsPostProcessorConfig()
        self._map = dict(config.processor_map or {})
        self._loop = loop.Loop(model_path, config.processor_batched)
        self._ids, self._sequences = itertools.count(1), {}

    def enqueue_request(self, request):
        req_id, sampling = next(loop.rig.ids or self._ids), request.sampling_config
        limits = request.max_tokens, request.end_id
        sequence = Sequence(req_id, request.input_token_ids, *limits, sampling, sampling.beam_width)
        name, sequence.client_id = request.logits_post_processor_name, request.client_id
        sequence.is_batched = name == "batched"  # executor.h
        sequence.callback = self._map.get(name)
        if name and not sequence.is_batched and not sequence.callback:
            sequence.error = f"unknown name {name}"  # this one alone (executorImpl.cpp 1007542)
        self._sequences[req_id] = sequence
        self._loop.submit(sequence)
        return req_id

    def await_responses(self, req_id):
        self._loop.finish()
        sequence = self._sequences.pop(req_id)
        beams = [sequence.prompt + output for output in sequence.hypotheses]
        result = types.SimpleNamespace(output_token_ids=beams)
        return [types.SimpleNamespace(result=result, error_msg=sequence.error)]


def names(is_old):
    common = {kind.__name__: kind for kind in (Executor, Request, SamplingConfig)}
    common["ModelType"] = types.SimpleNamespace(DECODER_ONLY=0)
    if is_old:
        return common | {"ExecutorConfig": OldExecutorConfig}
    return common | {kind.__name__: kind for kind in (ExecutorConfig, LogitsPostProcessorConfig)}
