"""Servers set up in other ways, one after another."""
# ruff: noqa: RUF012

import json

import pytest

import samplers
from integration_tests.conformance import cases, grammar_rules, history_rules, tokens, traces
from integration_tests.conformance.checks import assert_conforms
from integration_tests.conformance.driver import Request
from integration_tests.conformance.rank_checks import assert_ranks_agree
from integration_tests.sglang import serving
from integration_tests.sglang.client import asking

pytestmark = pytest.mark.slow

WITHOUT_A_CHAIN = [
    {"temperature": 0},
    {"temperature": 0, "repetition_penalty": 1.5, "custom_params": {"theirs": 1}},
    {"temperature": 1.5, "sampling_seed": 1},
    {"top_k": 9, "top_p": 0.9, "frequency_penalty": 1, "sampling_seed": 2},
]


class Served:
    FLAGS, VARIABLES = (), {}

    @pytest.fixture(scope="class")
    @classmethod
    def other(cls, model_folder, tmp_path_factory):
        folder = tmp_path_factory.mktemp("server")
        with serving.serve(model_folder, folder, *cls.FLAGS, **cls.VARIABLES) as server:
            yield server


class Configuration(Served):
    SIGN = None  # a figure in the replies which shows that the configuration is at work

    def test_greedy_output_equals_transformers(self, other, model_folder):
        for rules in history_rules, grammar_rules:
            other.metas.clear()
            rules.assert_as_in_transformers(other.engine, model_folder)
            assert not self.SIGN or any(meta.get(self.SIGN) for meta in other.metas)

    def test_the_conformance_cases(self, other):
        requests = list(filter(self.can_run, cases.CASES))
        for request, reply in zip(requests, other.engine(requests), strict=True):
            assert_conforms(request, reply)

    def test_the_loggers(self, other):
        traces.assert_traced(other.engine, other.trace, list(filter(self.can_run, cases.TRACED)))

    def test_the_state_is_freed(self, other):
        other.engine([Request("dry(1)")] * 3)
        assert other.requests_held() == 0

    def can_run(self, case):
        return True


class TestWithoutOverlap(Configuration):
    """This one also takes clients' own processors, and has a default chain."""

    FLAGS = ("--disable-overlap-schedule", "--enable-custom-logit-processor")
    VARIABLES = {"SAMPLERS_CONFIG": json.dumps({"default": 'logit_bias({"q": 99})'})}

    def test_the_default(self, other):
        def text(**fields):
            return other.post(Request(""), **fields).json()["text"]

        assert text() == other.completion(max_tokens=4).json()["choices"][0]["text"] == "qqqq"
        assert other.chat(max_tokens=4).json()["choices"][0]["message"]["content"] == "qqqq"
        for fields in asking(""), {"temperature": 0.7}, {"regex": "[aq]{2}b"}:
            assert text(**fields) != "qqqq"

    def test_a_request_for_logprobs_gets_no_default(self, other):
        assert_conforms(Request(""), other.reply(Request("")))

    def test_an_empty_processor_beside_a_chain(self, other):
        params = [{"max_new_tokens": 4, **asking(chain)} for chain in ("", "top_k(2)")]
        body = {"text": ["a", "b"], "sampling_params": params, "custom_logit_processor": ""}
        assert other.http.post("/generate", json=body).is_success

    def test_a_clients_own_processor(self, other):
        from sglang.srt.sampling.custom_logit_processor import DisallowedTokensLogitsProcessor

        own = {"custom_logit_processor": DisallowedTokensLogitsProcessor.to_str()}
        params = {"token_ids": [n for n in range(tokens.SIZE) if n != 40], "top_k": "theirs"}
        assert other.post(Request(""), own, custom_params=params).json()["output_ids"] == [40] * 4
        for top in own, {"custom_logit_processor": "samplers"}:
            response = other.post(Request(""), top, **asking("top_k(3)"))
            assert (response.status_code, "custom_logit_processor" in response.text) == (400, True)


class TestRetraction(Configuration):
    FLAGS = ("--chunked-prefill-size", "16", "--enable-mixed-chunk")
    VARIABLES = {"SGLANG_TEST_RETRACT": "1"}
    SIGN = "num_retractions"


class TestSpeculation(Configuration):
    FLAGS = ("--speculative-algorithm", "NGRAM", "--speculative-num-draft-tokens", "4")
    SIGN = "spec_num_correct_drafts"

    def can_run(self, case):
        return not samplers.parse(case.chain).has_memory

    def test_a_chain_with_memory_is_refused(self, other):
        response = other.post(Request(""), **asking("mirostat()"))
        assert (response.status_code, "speculative decoding" in response.text) == (400, True)


class TestTensorParallel(Configuration):
    FLAGS = ("--tp-size", "2")

    def test_the_ranks_agree_without_a_seed(self, other):
        assert_ranks_agree(other.engine)


class TestWithoutThePackage(Served):
    VARIABLES = {"SGLANG_PLUGINS": "none"}

    def test_a_request_without_a_chain_gives_the_same_tokens(self, other, server):
        assert other.post(Request(""), **asking("min_p(2)")).is_success  # so nothing of ours runs
        request = Request("", cases.LOOP, 16)
        for fields in WITHOUT_A_CHAIN:
            expected = other.output(request, **fields)
            assert server.output(request, **fields) == expected
            params = [
                server.body(request, **f)["sampling_params"] for f in (fields, asking("xtc(1)"))
            ]
            body = {"input_ids": [request.prompt] * 2, "sampling_params": params}
            assert server.http.post("/generate", json=body).json()[0]["output_ids"] == expected

    def test_a_request_with_a_chain_gives_the_same_tokens_beside_one_without(self, server):
        request = Request("", cases.LOOP, 16, seed=3)
        fields = asking("top_k(9) | temperature(3)")
        for others in WITHOUT_A_CHAIN:
            params = [server.body(request, **f)["sampling_params"] for f in (fields, others)]
            body = {"input_ids": [request.prompt] * 2, "sampling_params": params}
            beside = server.http.post("/generate", json=body).json()[0]["output_ids"]
            assert beside == server.output(request, **fields)


class TestMovedHook(Served):
    VARIABLES = {
        "RIG_WITHOUT": "sglang.srt.sampling.custom_logit_processor.CustomLogitProcessor.from_str"
    }

    def test_the_server_serves_but_refuses_chains(self, other):
        assert "It supports SGLang 1.0.1 and later" in other.log.read_text()
        assert len(other.output(Request(""), temperature=0)) == 4
        response = other.post(Request(""), **asking("top_k(3)"))
        assert (response.status_code, "1.0.1 and later" in response.text) == (400, True)


class TestRustFrontEnd(Served):
    VARIABLES = {"SGLANG_RUST_SERVER": "1"}

    def test_a_chain_is_refused(self, other):
        assert other.post(Request(""), temperature=0).is_success
        assert "Unset SGLANG_RUST_SERVER" in other.post(Request(""), **asking("top_k(3)")).text
