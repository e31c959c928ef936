"""`sampling_params` on both backends, and the batched callback on the LLM API."""

import pickle
from types import SimpleNamespace

import pytest

from integration_tests.conformance import cases, checks
from integration_tests.conformance.driver import Reply, Request
from integration_tests.trtllm import double
from integration_tests.trtllm.double.llm import SamplingParams, TensorRtLLM, TorchLLM
from samplers import SamplerError
from samplers_trtllm import BatchedPostProcessor, sampling_params

NEED_TOKENS = ["dry(0.8)", "repetition_penalty(1.2)", "mirostat(3)", cases.REGEX]


@pytest.fixture(autouse=True)
def rig():
    with double.installed() as rig:
        yield rig


@pytest.fixture(params=["TensorRT", "PyTorch"])
def llm(request, folder):
    if request.param == "TensorRT":
        return TensorRtLLM(folder)
    return TorchLLM(folder, disable_overlap_scheduler=True)


def texts(results):
    return [output.text for result in results for output in result.outputs]


@pytest.mark.parametrize("chain", NEED_TOKENS)
def test_the_overlap_scheduler_is_refused(folder, tokenizer, chain):
    with pytest.raises(SamplerError, match="disable_overlap_scheduler=True"):
        sampling_params(chain, tokenizer, llm=TorchLLM(folder))


@pytest.mark.parametrize("chain", NEED_TOKENS)
def test_an_unknown_engine_is_warned_of(tokenizer, chain):
    with pytest.warns(UserWarning, match="overlap scheduler"):
        sampling_params(chain, tokenizer)


@pytest.mark.filterwarnings("error")
def test_a_chain_without_history_conforms_under_the_overlap_scheduler(folder, tokenizer, rig):
    llm, request = TorchLLM(folder), Request("min_p(0.05) | temperature(2)", max_tokens=6)
    for known in llm, None:
        llm.generate(
            [request.prompt], sampling_params(request.chain, tokenizer, llm=known, max_tokens=6)
        )
        sequence = rig.sequences[-1]
        rows = [row.log_softmax(-1).numpy() for row in sequence.rows]
        checks.assert_conforms(request, Reply(sequence.output, rows))


def test_a_grammar_under_the_overlap_scheduler_fails_no_other_request(folder, tokenizer):
    with pytest.warns(UserWarning, match="overlap scheduler"):
        params = [sampling_params(c, tokenizer, max_tokens=8) for c in (cases.SCHEMA, "top_k(3)")]
    with pytest.warns(RuntimeWarning):
        _, other = TorchLLM(folder).generate(["x", "x"], params)
    assert len(other.outputs[0].token_ids) == 8


def test_history_is_right_again_after_a_skipped_call(folder, tokenizer, rig):
    llm, rig.pauses = TorchLLM(folder, disable_overlap_scheduler=True), True
    chain = 'frequency_penalty(1, scope="all")'
    llm.generate(["abc"] * 4, sampling_params(chain, tokenizer, llm=llm, max_tokens=12))
    skipped = 0
    for sequence in rig.sequences:
        for step, (raw, row) in enumerate(zip(sequence.raw, sequence.rows, strict=True)):
            seen = round(float((raw - row).sum()))
            assert seen in (0, 3 + step)
            skipped += not seen
    assert 0 < skipped < 24


def test_the_engines_own_tokenizer_serves(llm):
    params = sampling_params('choice(["yes", "no"]) | dry(0.8)', llm.tokenizer, llm=llm)
    assert texts(llm.generate(["x"], params))[0] in ("yes</s>", "no</s>")


@pytest.mark.parametrize("seed", [None, 3])
def test_several_sequences_differ(llm, tokenizer, seed):
    chain = "temperature(3) | mirostat(8)"
    params = sampling_params(chain, tokenizer, llm=llm, n=3, seed=seed, max_tokens=8)
    assert len(set(texts(llm.generate(["x"], params)))) == 3


def test_every_beam_is_truncated(llm, tokenizer, rig):
    beams = {"use_beam_search": True, "n": 3, "max_tokens": 4}
    llm.generate(["x"], sampling_params("top_k(4)", tokenizer, llm=llm, **beams))
    [sequence] = rig.sequences
    assert len(sequence.rows) == 4
    for raw, rows in zip(sequence.raw, sequence.rows, strict=True):
        assert rows.isfinite().equal(raw >= raw.topk(4).values[:, -1:])


def test_the_tokenizer_does_not_travel_with_a_request(llm, tokenizer):
    params = sampling_params(f"{cases.REGEX} | dry(0.8)", tokenizer, llm=llm)
    assert len(pickle.dumps(params)) < 2000 < len(pickle.dumps(tokenizer))


def test_the_batched_callback_reaches_the_workers(folder, tokenizer):
    batched = BatchedPostProcessor('choice(["yes", "no"])', tokenizer)
    llm = TensorRtLLM(folder, batched_logits_processor=batched)
    params = [SamplingParams(apply_batched_logits_processor=asks) for asks in (True, False)]
    answers = texts(llm.generate(["x", "x"], params))
    assert [answer in ("yes</s>", "no</s>") for answer in answers] == [True, False]


@pytest.mark.parametrize("chain", ["", "min_p(0.1)", "dry(0.8)"])
@pytest.mark.parametrize("setting", ["speculative_config", "cache_transceiver_config"])
def test_pytorch_takes_no_chain_with_drafts_or_disaggregation(folder, tokenizer, chain, setting):
    on_pytorch, on_tensorrt = TorchLLM(folder, disable_overlap_scheduler=True), TensorRtLLM(folder)
    for llm in on_pytorch, on_tensorrt:
        setattr(llm.args, setting, SimpleNamespace(backend="DEFAULT"))
    with pytest.raises(SamplerError, match=f"without {setting}"):
        sampling_params(chain, tokenizer, llm=on_pytorch)
    assert sampling_params(chain, tokenizer, llm=on_tensorrt).logits_processor


@pytest.mark.parametrize(
    ("name", "value"),
    [("prompt_logprobs", 0), ("prompt_logprobs", 2), ("return_context_logits", True)],
)
def test_pytorch_gives_no_logits_of_the_prompt_beside_a_chain(folder, tokenizer, name, value):
    with pytest.raises(SamplerError, match=f"With {name}="):
        sampling_params("min_p(0.1)", tokenizer, llm=TorchLLM(folder), **{name: value})
    with pytest.warns(UserWarning, match=f"With {name}="):
        sampling_params("min_p(0.1)", tokenizer, **{name: value})
    params = sampling_params("min_p(0.1)", tokenizer, llm=TensorRtLLM(folder), **{name: value})
    assert getattr(params, name) == value


def test_pytorch_takes_those_settings_when_they_are_off(folder, tokenizer):
    llm, off = TorchLLM(folder), {"prompt_logprobs": None, "return_context_logits": False}
    llm.args.speculative_config = None
    llm.args.cache_transceiver_config = SimpleNamespace(backend=None)
    assert sampling_params("min_p(0.1)", tokenizer, llm=llm, **off).logits_processor


def test_a_seed_repeats_though_pytorch_ignores_it(folder, tokenizer):
    llm = TorchLLM(folder, disable_overlap_scheduler=True)
    own = SamplingParams(temperature=2, seed=5, max_tokens=8)
    ours = sampling_params("temperature(2)", tokenizer, llm=llm, seed=5, max_tokens=8)
    assert [len(set(texts(llm.generate(["x", "x"], params)))) for params in (own, ours)] == [2, 1]


def test_a_seeded_request_for_logprobs_keeps_its_row(folder, tokenizer, rig):
    llm = TorchLLM(folder, disable_overlap_scheduler=True)
    params = sampling_params("top_k(3)", tokenizer, llm=llm, seed=5, logprobs=1, max_tokens=1)
    llm.generate(["x"], params)
    assert rig.sequences[0].rows[0].isfinite().sum() == 3


@pytest.mark.parametrize(
    ("name", "default", "other"), [("top_p_decay", 1.0, 0.9), ("min_tokens", 1, 2)]
)
def test_the_engines_defaults_may_be_spelled_out(tokenizer, name, default, other):
    assert sampling_params("min_p(0.1)", tokenizer, **{name: default}).logits_processor
    with pytest.raises(SamplerError, match=f"{name}= cannot be set"):
        sampling_params("min_p(0.1)", tokenizer, **{name: other})


def test_workers_load_the_tokenizer_as_the_engine_did(folder, tokenizer, monkeypatch):
    llm, seen = TorchLLM(folder, True, trust_remote_code=True, tokenizer_revision="v2"), []
    monkeypatch.setattr(
        "transformers.AutoTokenizer.from_pretrained", lambda _, **how: seen.append(how) or tokenizer
    )
    llm.generate(["x"], sampling_params("dry(0.8)", tokenizer, llm=llm, max_tokens=1))
    assert seen == [{"trust_remote_code": True, "revision": "v2"}]
