"""Servers set up in other ways, one after another. None of them has the middleware."""

import contextlib
import dataclasses
import json
from importlib.metadata import version

import openai
import pytest

import oracle
import samplers
from integration_tests.conformance import cases, grammar_rules, history_rules, tokens, traces
from integration_tests.conformance.checks import assert_conforms, expected, steps
from integration_tests.conformance.driver import Request
from integration_tests.conformance.rank_checks import assert_ranks_agree
from integration_tests.vllm import serving
from integration_tests.vllm.client import xargs

pytestmark = pytest.mark.slow

NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 3,
}


class Configuration:
    FLAGS = ()

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, model_folder, tmp_path_factory):
        with serving.serve(model_folder, tmp_path_factory.mktemp("server"), *cls.FLAGS) as server:
            yield server

    def test_greedy_output_equals_transformers(self, server, model_folder):
        with self.really_happening(server):
            history_rules.assert_as_in_transformers(server.engine, model_folder)

    def test_greedy_output_under_grammars_equals_transformers(self, server, model_folder):
        with self.really_happening(server):
            grammar_rules.assert_as_in_transformers(server.engine, model_folder)

    def test_a_grammar_that_fails_ends_its_request_alone(self, server):
        grammar_rules.assert_a_failure_ends_one_request(server)

    def test_the_conformance_cases(self, server):
        requests = [case for case in cases.CASES if self.can_run(case)]
        with self.really_happening(server):
            replies = server.engine(requests)
        for request, reply in zip(requests, replies, strict=True):
            assert_conforms(request, reply)

    def test_the_loggers(self, server):
        traces.assert_traced(server.engine, server.trace, list(filter(self.can_run, cases.TRACED)))

    def really_happening(self, server):
        return contextlib.nullcontext()

    def can_run(self, case):
        return True


@contextlib.contextmanager
def rising(server, *metrics):
    before = [server.metric(name) for name in metrics]
    yield
    for name, value in zip(metrics, before, strict=True):
        assert server.metric(name) > value, name


class TestChunkedPrefill(Configuration):
    FLAGS = ("--max-num-batched-tokens", "16")  # fewer than a prompt in `history_rules` has


class TestPlain(Configuration):
    """The middleware is what takes a request in on the usual server; here the processor does."""

    def test_a_bad_chain_gets_400(self, server):
        with pytest.raises(openai.BadRequestError, match="min_p"):
            server.complete(Request(""), vllm_xargs={"samplers": "min_p(2)"})

    def test_a_bad_chain_on_a_stream_gets_an_error_event(self, server):
        with pytest.raises(openai.APIError, match="min_p"):
            list(server.complete(Request(""), True, vllm_xargs={"samplers": "min_p(2)"}))

    @pytest.mark.parametrize(
        "fields",
        [{"structured_outputs": {"regex": "a"}}, {"response_format": {"type": "json_object"}}],
        ids=str,
    )
    def test_a_grammar_beside_vllms_own_gets_400(self, server, fields):
        with pytest.raises(openai.BadRequestError, match="second constraint"):
            server.chat(vllm_xargs={"samplers": 'regex("a")'}, **fields)

    def test_chain_text_replaces_the_ordinary_fields(self, server):
        request = Request("top_k(50)", cases.LOOP)
        fields = {"temperature": 1.7, "top_p": 0.5, "min_p": 0.2, "frequency_penalty": 1}
        assert_conforms(request, server.reply(request, vllm_xargs=xargs(request), **fields))

    def test_flat_settings_take_in_the_fields_and_the_models_defaults(self, server):
        chain = "repetition_penalty(1.3) | temperature(1.7) | top_k(4) | top_p(0.9) | xtc(1)"
        request = Request(chain, cases.LOOP)
        reply = server.reply(request, vllm_xargs={"xtc_probability": 1}, temperature=1.7)
        assert_conforms(request, reply)

    def test_a_fault_in_the_worker_ends_that_request_alone(self, server):
        assert_ends_alone(server, f"logit_bias({{{tokens.SIZE}: 1}})", f"below {tokens.SIZE}")


class TestPreemption(Configuration):
    # Four blocks can be used. Each request starts in one and needs a second before it ends.
    FLAGS = (
        *("--block-size", "32", "--num-gpu-blocks-override", "5", "--max-model-len", "128"),
        "--no-enable-prefix-caching",
    )

    def test_greedy_output_equals_transformers(self, server, model_folder):
        with rising(server, "num_preemptions_total"):
            history_rules.assert_as_in_transformers(server.engine, model_folder)

    def test_greedy_output_under_grammars_equals_transformers(self, server, model_folder):
        with rising(server, "num_preemptions_total"):
            grammar_rules.assert_as_in_transformers(server.engine, model_folder)

    @pytest.mark.parametrize("chain", ["mirostat(3, 0.5)", "min_p(0.05) | adaptive_p(0.2, 0.5)"])
    def test_a_chain_with_memory_goes_on_or_starts_afresh(self, server, chain):
        requests = [Request(chain, "x" * 20, 24, seed) for seed in range(4)]
        with rising(server, "num_preemptions_total"):
            replies = server.engine(requests)
        for request, reply in zip(requests, replies, strict=True):
            numbers = set()  # what it may remember, wherever it was preempted
            for (state, raw), token in zip(steps(request, reply.tokens), reply.tokens, strict=True):
                states = [dataclasses.replace(state, number=n) for n in {None, *numbers}]
                fitting = [one for one in states if expected(one, raw).argmax() == token]
                assert fitting, f"step {len(state.output)} of {request}"
                numbers = {oracle.next_number(one, raw, token) for one in fitting}


@pytest.mark.skipif(
    version("vllm").startswith("0.31."), reason="vLLM 0.31's V2 runner has no n-gram speculation"
)
class TestSpeculation(Configuration):
    FLAGS = ("--speculative-config", json.dumps(NGRAM))

    def really_happening(self, server):
        return rising(server, "spec_decode_num_accepted_tokens_total")

    def can_run(self, case):
        return not samplers.parse(case.chain).has_memory

    def test_a_chain_with_memory_ends_alone(self, server):
        assert_ends_alone(server, "mirostat()", "cannot run under speculative decoding")


class TestTensorParallel(Configuration):
    FLAGS = ("--tensor-parallel-size", "2")

    def test_the_ranks_agree_without_a_seed(self, server):
        assert_ranks_agree(server.engine)


def assert_ends_alone(server, chain, message):
    faulty, good = Request(chain, max_tokens=20), Request("dry(1) | top_k(9)", cases.LOOP, 8)
    before, ended, after = server.engine([good, faulty, good])
    assert ended.tokens == [tokens.END]
    assert_conforms(good, before)
    assert_conforms(good, after)
    assert message in server.log.read_text()
