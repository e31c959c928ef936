"""What becomes of vLLM's own `SamplingParams`, in the front end and in a worker."""

import contextlib
from types import SimpleNamespace

import msgspec
import pytest
import torch
from vllm import SamplingParams, envs
from vllm.sampling_params import StructuredOutputsParams

from samplers import MinP, SamplerError, parse
from samplers.toolkit.serving import NEUTRAL
from samplers_vllm import Processor, engine, sampling_params
from samplers_vllm.params import chain_to_run


def in_a_worker(params):
    return chain_to_run(msgspec.msgpack.decode(msgspec.msgpack.encode(params), type=SamplingParams))


@pytest.mark.parametrize(
    ("fields", "extra_args", "text", "temperature"),
    [
        ({"temperature": 0.5, "top_k": 3}, {"samplers": "xtc(1)"}, "xtc(1)", 1),
        ({"temperature": 0.5}, {"top_a": 0.1}, "temperature(0.5) | top_a(0.1)", 1),
        ({"temperature": 0}, {"samplers": "xtc(1) | dry(1)"}, "dry(1) | temperature(0)", 0),
        ({}, {"samplers": "xtc(1) | temperature(0)"}, "xtc(1) | temperature(0)", 0),
        ({"n": 2}, {"samplers": "temperature(0)"}, "temperature(0)", 1),
    ],
)
def test_checking_them_again_changes_nothing(fields, extra_args, text, temperature):
    """`LLM.generate` checks one object once for each prompt."""
    shared = {**extra_args, "mine": 1}
    params = SamplingParams(**fields, extra_args=shared)
    for _ in range(2):
        Processor.validate_params(params)
        assert in_a_worker(params.clone()) == parse(text)
        assert {name: getattr(params, name) for name in NEUTRAL} == {
            **NEUTRAL,
            "temperature": temperature,
        }
        assert params.extra_args["mine"] == 1
    assert shared == {**extra_args, "mine": 1}


@pytest.mark.parametrize("extra_args", [None, {"mine": 1}, {"samplers": ""}])
def test_other_requests_are_left_alone(extra_args):
    params, before = (SamplingParams(top_k=3, extra_args=extra_args) for _ in range(2))
    Processor.validate_params(params)
    assert params == before
    assert in_a_worker(params) is None


def test_a_worker_does_not_sample_twice_if_the_front_end_did_nothing():
    with pytest.raises(SamplerError, match="validate_params"):
        in_a_worker(SamplingParams(temperature=0.5, extra_args={"samplers": "temperature(0.5)"}))


def test_sampling_params():
    params = sampling_params({"min_p": 0.1}, max_tokens=3, extra_args={"mine": 1})
    assert (params.max_tokens, params.extra_args["mine"]) == (3, 1)
    assert in_a_worker(params) == parse(MinP(0.1))
    assert in_a_worker(sampling_params("xtc(1)", temperature=0)) == parse("temperature(0)")
    with pytest.raises(SamplerError, match=r"Add top_p\(0.9\) to the chain"):
        sampling_params("xtc(1)", top_p=0.9)


def test_a_grammar_is_refused_beside_vllms_own():
    own = StructuredOutputsParams(regex="a")
    params = SamplingParams(structured_outputs=own, extra_args={"samplers": 'regex("a")'})
    with pytest.raises(SamplerError, match="second constraint"):
        Processor.validate_params(params)
    with pytest.raises(SamplerError, match="second constraint"):
        sampling_params('regex("a")', structured_outputs=own)


def test_the_v1_model_runner_is_refused_by_name():
    v1 = pytest.importorskip("vllm.v1.sample.logits_processor", reason="V1 went with vLLM 0.34")
    config = SimpleNamespace(
        speculative_config=None, scheduler_config=SimpleNamespace(max_num_seqs=1)
    )
    with pytest.raises(SamplerError, match="V2 model runner"):
        v1.build_logitsprocs(config, torch.device("cpu"), False, False, ["samplers_vllm:Processor"])


def test_a_programs_own_chain_is_not_held_to_max_cost():
    text = " | ".join(["no_repeat_ngram(64)"] * 64)
    own = sampling_params(text)
    Processor.validate_params(own)
    assert chain_to_run(own) == parse(text)
    forged = {**sampling_params("min_p(0.1)").extra_args, "samplers": text}
    with pytest.raises(SamplerError, match="max_cost"):
        Processor.validate_params(SamplingParams(extra_args=forged))


def test_a_server_that_would_lose_chains_does_not_start(monkeypatch):
    def config(**model):
        return SimpleNamespace(model_config=SimpleNamespace(**model))

    with pytest.raises(SamplerError, match="diffusion model"):
        Processor(config(is_diffusion=True), None)
    monkeypatch.setattr(envs, "VLLM_USE_RUST_FRONTEND", True, raising=False)
    with pytest.raises(SamplerError, match="Unset VLLM_USE_RUST_FRONTEND"):
        Processor(config(), None)


@pytest.mark.parametrize(
    ("enforce", "asked", "is_refused"),
    [(False, None, True), (False, True, True), (False, False, False), (True, False, True)],
)
def test_a_rule_that_draws_is_refused_under_vllms_watermark(enforce, asked, is_refused):
    config = SimpleNamespace(
        watermark_config=SimpleNamespace(enforce=enforce),
        speculative_config=None,
        parallel_config=SimpleNamespace(enable_batch_sharded_sampling=False),
    )
    engine.check_memory(parse("min_p(0.1)"), config, asked)
    with pytest.raises(SamplerError, match="watermark") if is_refused else contextlib.nullcontext():
        engine.check_memory(parse("mirostat()"), config, asked)
