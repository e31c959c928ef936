"""On the same weights, mlx-lm and transformers write the same text. This file alone needs torch."""

import dataclasses

import pytest

from integration_tests.mlx.engine import stream

# isort: split
from integration_tests.conformance import cases
from samplers_mlx import generate_kwargs

pytest.importorskip("torch")

GREEDY = [
    dataclasses.replace(case, chain=f"{case.chain} | temperature(0)", max_tokens=24)
    for case in cases.HISTORY
]


def test_greedy_output_under_history_rules(folder, model, tokenizer):
    from integration_tests.conformance import through_transformers

    def run(chain, case):
        kwargs = generate_kwargs(chain, tokenizer, max_tokens=case.max_tokens)
        return stream(model, tokenizer, case.prompt, **kwargs)

    requests = GREEDY + cases.GREEDY
    for case, reply in zip(requests, through_transformers.load(folder)(requests), strict=True):
        assert run(case.chain, case) == reply.tokens, case
    for case in cases.GREEDY:  # the history rules decide that text
        assert run(case.chain, case) != run(f"{cases.FEW} | temperature(0)", case)
