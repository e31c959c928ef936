"""transformers' `generate` through the `cuda` backend. This runs under `ci/emulate`."""

import pytest

import runners

if not runners.EMULATED:
    pytest.skip("it needs ci/emulate", allow_module_level=True)

import transformers

from emulator.checks.cases import CHAIN_A, count
from integration_tests.conformance import model as conformance_model
from samplers_transformers import generate_kwargs

PROMPTS = ["the cat sat on the", "a", "to be or not to be or", "one two"]
CHAINS = [
    CHAIN_A,
    "repetition_penalty(1.3) | dry(0.8) | xtc(0.5, 0.05) | typical(0.9)",
    "no_repeat_ngram(2) | temperature(0)",
    "frequency_penalty(0.5) | mirostat(3)",
]
STEPS = 12


def test_generate_gives_the_text_of_the_cpu_backend(tmp_path, monkeypatch):
    folder = conformance_model.write(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    inputs = tokenizer(PROMPTS, padding=True, return_tensors="pt", return_token_type_ids=False)

    def generate(backend, seed):
        monkeypatch.setenv("SAMPLERS_BACKEND", backend)
        kwargs, before = generate_kwargs(CHAINS, tokenizer, seed=seed), count("launches")
        ids = model.generate(**inputs, max_new_tokens=STEPS, **kwargs)
        return tokenizer.batch_decode(ids), count("launches") - before

    first, second = generate("cpu", 1), generate("cpu", 2)
    assert first[0] != second[0]
    assert first[1] == 0
    assert generate("cuda", 1)[0] == first[0]  # its launches include the self-check's
    assert generate("cuda", 2) == (second[0], STEPS)
