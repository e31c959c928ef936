"""`samplers serve` on the double of `trtllm-serve`."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from integration_tests.conformance import outside, over_http, processes, tokens
from integration_tests.conformance.over_http import ONLY, REQUIRED, chain_of, text_of
from samplers import SamplerError
from samplers_trtllm import engine_args

SITE = Path(__file__).with_name("double") / "site"
Z_OR_B = {"type": "regex", "regex": "[Zb]"}


class Trtllm(over_http.Server):
    engine = "trtllm"
    body = {"model": "tiny"}  # noqa: RUF012

    def __init__(self, folder):
        super().__init__(folder)
        (options := folder / "engine.yaml").write_text("return_perf_metrics: true")
        key = "integration_tests.trtllm.api_key.check"
        self.arguments = "--config", options, "--middleware", key

    def variables(self, folder):
        paths = SITE, processes.ROOT, outside.folder()
        return {"PYTHONPATH": os.pathsep.join(map(str, paths)), "TEST_API_KEY": over_http.API_KEY}

    def output(self, request, **fields):
        return super().output(request, detokenize=False, **fields)


class TestOverHttp(over_http.OverHttp):
    SERVER = Trtllm

    @pytest.mark.parametrize("temperature", [0, 0.7])
    def test_the_required_chain_acts_beside_structured_output(self, served, temperature):
        biases = {str(tokens.IDS["Z"]): 99}
        fields = {"logit_bias": biases, "temperature": temperature, "seed": 1}
        assert text_of(served.post(**fields, response_format=Z_OR_B)) == "bbbb"

    @pytest.mark.parametrize(
        ("fields", "message"),
        [
            ({"use_beam_search": True}, "beam search"),
            ({"return_context_logits": True}, "wrong rows"),
            ({"thinking_token_budget": 5}, "overrule the chain"),
            ({"response_format": Z_OR_B, "top_k": 2}, "where top_k may have left no token"),
        ],
        ids=str,
    )
    def test_a_request_that_cannot_carry_it_is_refused(self, served, fields, message):
        response = served.post(**fields)
        assert response.status_code == 400
        assert message in response.json()["error"]["message"]

    def test_a_route_that_the_middleware_does_not_read(self, served):
        assert chain_of(served.http.get("/health_generate")) == f"{REQUIRED} | temperature(0)"

    def test_every_prompt_of_a_request_has_the_chain(self, served):
        assert text_of(served.post(text=["a", "b"], samplers=ONLY("x"))) == "x" * 8

    def test_min_tokens_acts_before_a_cut(self, served):
        chain = f'logit_bias({{{tokens.END}: 99, "x": 50}}) | top_k(1)'
        assert text_of(served.post(samplers=chain, min_tokens=2)) == "xx"

    def test_a_ban_of_all_that_a_format_allows_fails_no_batch(self, served):
        only_b = {"type": "regex", "regex": "b"}
        assert text_of(served.post(samplers='ban(["b"])', response_format=only_b)) == "bbbb"

    def test_a_seed_repeats(self, served):
        first, again, other = (
            text_of(served.post(samplers="temperature(2)", seed=seed, max_tokens=8))
            for seed in (5, 5, 6)
        )
        assert first == again != other

    def test_the_engines_own_metrics_stay(self, served):
        served.post()
        assert served.http.get("/metrics").json() == [{"iter": 0}]
        assert "samplers_requests_total" in served.http.get("/prometheus/metrics/").text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("backend", "_autodeploy"),
        ("disable_overlap_scheduler", False),
        ("speculative_config", {"decoding_type": "NGram"}),
        ("cache_transceiver_config", {"backend": "DEFAULT"}),
        ("cache_transceiver_config", SimpleNamespace(backend="DEFAULT")),
        ("max_beam_width", 2),
        ("num_serve_frontends", 2),
        ("generation_config", "auto"),
    ],
)
def test_a_setting_under_which_no_chain_runs_is_named(name, value):
    with pytest.raises(SamplerError, match=f"cannot serve chains with {name}"):
        engine_args.prepare({name: value})


def test_a_scheduler_that_pauses_requests_is_refused():
    with pytest.raises(SamplerError, match="pauses requests"):
        engine_args.prepare({"scheduler_config": {"capacity_scheduler_policy": "MAX_UTILIZATION"}})
