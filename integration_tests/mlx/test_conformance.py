"""The conformance suite, through both ways into mlx-lm."""

import numpy as np
import pytest

from integration_tests.mlx.engine import mlx_lm, run_batch

# isort: split
from integration_tests.conformance.driver import Reply
from integration_tests.conformance.suite import Conformance
from samplers_mlx import generate_kwargs, insert_kwargs


def as_reply(responses):
    return Reply([r.token for r in responses], np.array([np.array(r.logprobs) for r in responses]))


class TestGenerateKwargs(Conformance):
    @pytest.fixture(scope="class")
    @classmethod
    def engine(cls, model, tokenizer):
        def run(r):
            kwargs = generate_kwargs(r.chain, tokenizer, seed=r.seed, max_tokens=r.max_tokens)
            return as_reply(list(mlx_lm.stream_generate(model, tokenizer, r.prompt, **kwargs)))

        return lambda requests: [run(request) for request in requests]


class TestInsertKwargs(Conformance):
    @pytest.fixture(scope="class")
    @classmethod
    def engine(cls, model, tokenizer):
        def run(requests):
            chains, seeds = [r.chain for r in requests], [r.seed for r in requests]
            kwargs = insert_kwargs(chains, tokenizer, seeds=seeds)
            prompts, limits = [r.prompt for r in requests], [r.max_tokens for r in requests]
            rows = run_batch(model, tokenizer, prompts, max_tokens=limits, **kwargs)
            return [as_reply(row) for row in rows]

        return run
