"""vLLM gives Mistral's models a tokenizer of another kind, with no Rust core."""

import importlib.resources
import shutil

import numpy as np
import pytest
from transformers import MistralCommonBackend

import samplers
from samplers.toolkit.serving import warm_up_chains


@pytest.mark.parametrize(
    ("packaged", "name"),
    [
        ("mistral_instruct_tokenizer_240323.model.v3", "tokenizer.model.v3"),
        ("tekken_240911.json", "tekken.json"),
    ],
)
def test_text_breakers_are_found(tmp_path, packaged, name):
    shutil.copy(importlib.resources.files("mistral_common") / "data" / packaged, tmp_path / name)
    tokenizer = MistralCommonBackend.from_pretrained(tmp_path)
    warm_up_chains(tokenizer)  # which must not keep a server from starting
    line_break = tokenizer.encode("a\nb", add_special_tokens=False)[1]
    first, word, second, third = tokenizer.encode("one two three four", add_special_tokens=False)
    prompts = [
        [first, middle, second, third, first, middle, second] for middle in (word, line_break)
    ]
    logits = np.zeros((2, len(tokenizer)), np.float32)
    result = samplers.apply(logits, "dry(1)", prompts=prompts, tokenizer=tokenizer)
    assert result[:, third].tolist() == [-1.75, 0]
