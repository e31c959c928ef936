"""Rules that vLLM and its models have too give their results."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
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


def test_the_ngram_ban_of_deepseek_ocr():
    from vllm.model_executor.models.deepseek_ocr import NoRepeatNGramLogitsProcessor

    rng, theirs = random.Random(0), NoRepeatNGramLogitsProcessor(30, 90, {3})
    chain = 'no_repeat_ngram(30, window=90, scope="output", protect=[3])'
    outputs = [repetitive(rng, 80) for _ in range(200)]
    expected = [theirs(output, torch.zeros(4)).isinf().tolist() for output in outputs]
    assert [dropped(chain, output) for output in outputs] == expected
    assert 20 < sum(map(any, expected)) < 180


def test_the_ngram_ban_of_mineru():
    module = pytest.importorskip("mineru_vl_utils.logits_processor.vllm_v1_no_repeat_ngram")
    rng, output, bans = random.Random(0), [], 0
    theirs = module.VllmV1NoRepeatNGramLogitsProcessor(None, None, False)
    params = SimpleNamespace(extra_args={"no_repeat_ngram_size": 100})
    theirs.update_state(SimpleNamespace(removed=[], moved=[], added=[(0, params, [], output)]))
    for token in rng.choices(range(4), k=130) * 2:
        expected = theirs.apply(torch.zeros(1, 4))[0].isinf().tolist()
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
