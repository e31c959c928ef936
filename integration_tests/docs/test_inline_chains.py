"""The chains that the docs give within sentences and tables run."""

import re

import numpy as np
import pytest
from transformers import AutoTokenizer

import samplers
from integration_tests.docs.pages import PAGES

GENERATED = "The rest of this page is the output"  # what follows has signatures, and no examples
# Calls in the docs that are Python or mathematics. Any other name must be a sampler's.
FUNCTIONS = {
    *("add", "draw", "extend", "extend_all", "forced", "process", "remove", "reserve", "reset"),
    *("rewind", "sample", "check_on_server", "spends", "starting_after", "with_markers"),
    *("arange", "exp", "params_for", "pipeline", "str", "uniform", "warm_up_chains"),
    "root_p",  # the tutorial's own sampler, which the conformance suite runs
}
# What a reader would put in place of a page's placeholders.
PLACEHOLDERS = {
    "boost_factor": "1.5",
    "conditional_boost_factor": "2",
    "boost_eos": "True",
    "choices": '["yes", "no"]',
    "trigger": '"So"',
    "phrase": '" in short"',
    "p": "2",
    "n": "20",
    "items": '[{"begin": "<f>", "schema": {}, "end": "</f>"}]',
    "triggers": '["<f"]',
}


def inline_chains():
    for page in PAGES:
        prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)
        for text, name in re.findall(r"`(([a-z_]+)\([^`]*\))`", prose.partition(GENERATED)[0]):
            if name not in FUNCTIONS:
                yield text.replace(r"\|", "|")


def filled_in(text):
    text = text.replace(", ...)", ", length_bias(1))").replace("(...)", "()")
    return re.sub(r"\b[a-z_]+(?=[,)\]])", lambda word: PLACEHOLDERS.get(word[0], word[0]), text)


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.parametrize("text", sorted(set(inline_chains())))
def test_a_chain_samples_a_token(text, tokenizer):
    batch = samplers.Batch(tokenizer)
    batch.add(0, filled_in(text), prompt=tokenizer.encode("The cat sat."), seed=0)
    logits = np.random.default_rng(0).normal(size=(1, len(tokenizer))).astype(np.float32)
    assert 0 <= batch.sample(logits)[0] < len(tokenizer)
