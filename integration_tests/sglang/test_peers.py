"""Rules that SGLang has too give the results of its own processors."""

import random
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from sglang.srt.sampling.custom_logit_processor import (
    DeepseekOCRNoRepeatNGramLogitProcessor,
    ThinkingBudgetLogitProcessor,
)

import samplers
from integration_tests.conformance import tokens

OPEN, CLOSE, LINE, LETTER = (tokens.IDS[text] for text in ("<think>", "</think>", "\n", "a"))


class Theirs(ThinkingBudgetLogitProcessor):
    THINKING_START_TOKEN_ID, THINKING_END_TOKEN_ID, NEW_LINE_TOKEN_ID = OPEN, CLOSE, LINE


def test_the_thinking_budget(model_folder):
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


def test_the_ngram_ban_of_deepseek_ocr():
    rng, bans = random.Random(0), 0
    settings = {"ngram_size": 30, "window_size": 90, "whitelist_token_ids": [3]}
    for _ in range(200):
        run = rng.choices(range(4), k=rng.randint(1, 80))
        prompt, output = run[:5], (run * 6)[5 : rng.randint(0, 6 * len(run))]
        request = SimpleNamespace(origin_input_ids=prompt, output_ids=output)
        theirs = DeepseekOCRNoRepeatNGramLogitProcessor()
        expected = theirs(torch.zeros(1, 4), [{**settings, "__req__": request}])
        chain = "no_repeat_ngram(30, window=90, protect=[3])"
        ours = samplers.apply(torch.zeros(1, 4), chain, prompts=[prompt], outputs=[output])
        np.testing.assert_array_equal(ours, expected)
        bans += bool(expected.isinf().any())
    assert 20 < bans < 180
