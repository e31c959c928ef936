"""Rules that vLLM and its models have too give their results."""

import random

import numpy as np
import pytest
import torch
from mineru_vl_utils.logits_processor.vllm_v0_no_repeat_ngram import (
    VllmV0NoRepeatNGramLogitsProcessor,
)
from vllm.sampling_params import RepetitionDetectionParams
from vllm.v1.core.sched.utils import check_sequence_repetition

import samplers
from integration_tests.conformance import tokens


def dropped(chain, output, prompt=()):
    batch = samplers.Batch()
    batch.add(0, chain, prompt=prompt, output=output, end_tokens=[0])
    return np.isinf(batch.process(np.zeros((1, 4), np.float32))[0]).tolist()


def repetitive(rng, longest_run):
    run = rng.choices(range(4), k=rng.randint(1, longest_run))
    return [*rng.choices(range(4), k=5), *(run * 6)[: rng.randint(0, 6 * len(run))]]


def test_stop_loops_is_the_repetition_detection():
    rng, verdicts = random.Random(0), []
    for _ in range(300):
        least, most, repeats = rng.randint(1, 3), rng.randint(3, 7), rng.randint(2, 4)
        output, params = repetitive(rng, 8), RepetitionDetectionParams(most, least, repeats)
        verdicts.append(check_sequence_repetition(output, params))
        assert any(dropped(samplers.StopLoops(most, repeats, least, 0), output)) == verdicts[-1]
    assert 50 < sum(verdicts) < 250


def test_the_ngram_ban_of_mineru():
    rng, output, bans = random.Random(0), [], 0
    theirs = VllmV0NoRepeatNGramLogitsProcessor(100)
    for token in rng.choices(range(4), k=130) * 2:
        expected = theirs(output, torch.zeros(4)).isinf().tolist()
        assert dropped('no_repeat_ngram(100, scope="output")', output) == expected
        bans += any(expected)
        output.append(token)
    assert bans == 31


@pytest.mark.parametrize("budget", [1, 5])
def test_the_thinking_budget_of_the_server(server, budget):
    fields = {"chat_template_kwargs": {"thinking": True}, "max_tokens": 12}
    greedy = 'logit_bias({"a": 30}) | temperature(0)'
    [ours] = server.chat(samplers=f"thinking_budget({budget}) | {greedy}", **fields).choices
    [theirs] = server.chat(samplers=greedy, thinking_token_budget=budget, **fields).choices
    assert ours.token_ids == theirs.token_ids
    assert ours.token_ids.count(tokens.IDS["</think>"]) == 1
