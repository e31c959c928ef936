"""`thinking_budget` gives the results of SGLang's own processor."""

import random
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from sglang.srt.sampling.custom_logit_processor import ThinkingBudgetLogitProcessor

import samplers
from integration_tests.conformance import tokens

OPEN, CLOSE, LINE, LETTER = (tokens.IDS[text] for text in ("<think>", "</think>", "\n", "a"))


class Theirs(ThinkingBudgetLogitProcessor):
    THINKING_START_TOKEN_ID, THINKING_END_TOKEN_ID, NEW_LINE_TOKEN_ID = OPEN, CLOSE, LINE


def test_each_step_of_a_generation(model_folder):
    rng, output, forced = random.Random(0), [], 0
    request = SimpleNamespace(origin_input_ids=[OPEN, LETTER], output_ids=output)
    batch = samplers.Batch(transformers.AutoTokenizer.from_pretrained(model_folder))
    batch.add(0, 'thinking_budget(4, "\\n")', prompt=request.origin_input_ids)
    for _ in range(200):
        row = torch.zeros(1, tokens.SIZE)
        expected = Theirs()(row.clone(), [{"thinking_budget": 4, "__req__": request}])
        np.testing.assert_array_equal(batch.process(row), expected)
        is_forced = bool(expected.isinf().any())
        output.append(int(expected.argmax()) if is_forced else rng.choice([LETTER] * 5 + [OPEN]))
        batch.extend(0, output[-1:])
        forced += is_forced
    assert forced > 10
