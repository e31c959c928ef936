"""`ModelRunnerCpp`, as in model_runner_cpp.py after 0.13. It sets no client ids."""

import torch

from .executor import Executor, ExecutorConfig, LogitsPostProcessorConfig, Request, SamplingConfig


class ModelRunnerCpp:
    def __init__(self, executor):
        self._executor = executor

    @classmethod
    def from_dir(cls, engine_dir, *, logits_processor_map=None):
        config = ExecutorConfig(LogitsPostProcessorConfig(logits_processor_map))
        return cls(Executor(engine_dir, 0, config))

    def generate(
        self,
        batch_input_ids,
        *,
        max_new_tokens,
        end_id,
        pad_id,
        logits_processor_names,
        random_seed=None,
        **sampling,
    ):
        seeds = random_seed or [None] * len(batch_input_ids)
        requests = [
            Request(
                ids.tolist(), max_new_tokens, SamplingConfig(seed=seed, **sampling), end_id, name
            )
            for ids, name, seed in zip(batch_input_ids, logits_processor_names, seeds, strict=True)
        ]
        req_ids = list(map(self._executor.enqueue_request, requests))
        outputs = [self._executor.await_responses(i)[0].result.output_token_ids for i in req_ids]
        width = max(map(len, batch_input_ids)) + max_new_tokens
        return torch.tensor([[b + [pad_id] * (width - len(b)) for b in beams] for beams in outputs])
