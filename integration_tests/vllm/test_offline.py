"""`LLM()` with `sampling_params`, on a real model."""

import logging

import pytest

import samplers_vllm

pytestmark = pytest.mark.slow

SENTENCE = " The cat sat on the mat."  # seven tokens


@pytest.fixture(scope="module")
def llm(pretrained):
    from vllm import LLM

    return LLM(
        **pretrained,
        logits_processors=[samplers_vllm.Processor],
        enforce_eager=True,
        dtype="float32",
        max_model_len=256,
        max_num_seqs=4,
    )


def generate(llm, prompt, *chains, **kwargs):
    params = [samplers_vllm.sampling_params(chain, **kwargs) for chain in chains]
    results = llm.generate([prompt] * len(chains), params, use_tqdm=False)
    return [result.outputs[0] for result in results]


def test_dry_ends_a_loop_that_the_model_repeats_without_it(llm):
    dry = "dry(3, breakers=[])"  # the model also loops on the newline, which is a default breaker
    looping, freed = generate(llm, SENTENCE * 4, "", dry, temperature=0, max_tokens=28)
    assert looping.text == SENTENCE * 4
    assert SENTENCE.strip() not in freed.text
    assert set(freed.text.split()) - set(SENTENCE.split())


def test_one_params_object_serves_many_prompts_and_calls(llm):
    params = samplers_vllm.sampling_params("dry(0.8) | temperature(2)", seed=1, max_tokens=5)
    results = [*llm.generate(["Once"] * 2, params), *llm.generate("Once", params)]
    [other] = generate(llm, "Once", "dry(0.8) | temperature(2)", seed=2, max_tokens=5)
    assert len({result.outputs[0].text for result in results}) == 1
    assert other.text != results[0].outputs[0].text


def test_a_fault_in_the_worker_ends_that_request_alone_and_is_logged(llm, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("vllm"), "propagate", True)
    options = {"temperature": 0, "max_tokens": 5}
    [alone] = generate(llm, "Once upon", "dry(0.8)", **options)
    ended, beside = generate(llm, "Once upon", "logit_bias({999999: 1})", "dry(0.8)", **options)
    assert (ended.text, ended.finish_reason) == ("", "stop")
    assert (beside.text, beside.finish_reason) == (alone.text, "length")
    assert "999999" in caplog.text
