"""The real LLM API. These need a GPU and the engine, and have never been run."""

import importlib.util
import json
import os

import pytest
import torch

from samplers import SamplerError
from samplers_trtllm import sampling_params

MODEL = os.environ.get("SAMPLERS_TRTLLM_MODEL", "TinyLlama/TinyLlama-1.1B-Chat-v1.0")
PROMPTS = ["Once upon a time", "The capital of France is", "1 2 3 1 2 3 1 2"]

pytestmark = [
    pytest.mark.skipif(
        importlib.util.find_spec("tensorrt_llm") is None,
        reason="tensorrt_llm is not installed: run these in NVIDIA's container",
    ),
    pytest.mark.skipif(not torch.cuda.is_available(), reason="TensorRT-LLM needs a GPU"),
]


def start(**settings):
    from tensorrt_llm import LLM
    from tensorrt_llm.llmapi import KvCacheConfig

    return LLM(MODEL, kv_cache_config=KvCacheConfig(free_gpu_memory_fraction=0.2), **settings)


@pytest.fixture(scope="module")
def llm():
    with start(disable_overlap_scheduler=True) as llm:
        yield llm


def generate(llm, chain, prompts=PROMPTS, max_tokens=16, **kwargs):
    params = sampling_params(chain, llm.tokenizer, llm=llm, max_tokens=max_tokens, **kwargs)
    return [result.outputs[0] for result in llm.generate(prompts, params)]


def test_the_engine_is_not_left_greedy(llm):
    assert len({output.text for output in generate(llm, "temperature(2)", PROMPTS[:1] * 4)}) > 1


def test_a_cut_reaches_the_engines_draw(llm):
    from tensorrt_llm import SamplingParams

    [greedy] = llm.generate(PROMPTS[:1], SamplingParams(max_tokens=4))
    [ours] = generate(llm, "top_k(1) | temperature(5)", PROMPTS[:1], 4)
    assert ours.token_ids == greedy.outputs[0].token_ids


def test_history_holds_the_newest_token(llm):
    for output in generate(llm, "presence_penalty(100) | temperature(0)"):
        assert len(set(output.token_ids)) == len(output.token_ids) > 1


def test_concurrent_requests_follow_a_schema(llm):
    chain = (
        'json_schema({"type": "object", "properties": {"ok": {"type": "boolean"}}, '
        '"required": ["ok"], "additionalProperties": False})'
    )
    for output in generate(llm, chain, PROMPTS * 3, 64):
        assert json.loads(output.text) in ({"ok": True}, {"ok": False})


def test_the_default_overlap_scheduler_is_refused():
    with start() as llm, pytest.raises(SamplerError, match="overlap scheduler"):
        generate(llm, "dry(0.8)")


def test_the_batched_callback_on_tensorrt():
    engine = pytest.importorskip(
        "tensorrt_llm._tensorrt_engine", reason="this release has no TensorRT backend"
    )
    from tensorrt_llm import SamplingParams
    from tensorrt_llm.llmapi import KvCacheConfig
    from transformers import AutoTokenizer

    from samplers_trtllm import BatchedPostProcessor

    chain = 'choice(["yes", "no"]) | temperature(2)'
    batched = BatchedPostProcessor(chain, AutoTokenizer.from_pretrained(MODEL))
    cache = KvCacheConfig(free_gpu_memory_fraction=0.2)
    with engine.LLM(MODEL, batched_logits_processor=batched, kv_cache_config=cache) as llm:
        results = llm.generate(PROMPTS * 3, SamplingParams(apply_batched_logits_processor=True))
    assert {result.outputs[0].text.strip() for result in results} <= {"yes", "no"}
