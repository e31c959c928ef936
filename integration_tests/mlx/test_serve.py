"""`samplers serve` on real `mlx_lm.server`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from integration_tests.mlx import engine  # noqa: F401  (skips without mlx-lm)

# isort: split
from integration_tests.conformance import history_rules, over_http, processes, tokens
from integration_tests.conformance.over_http import best_tokens, chain_of, text_of

X = {str(tokens.IDS["x"]): 99}


class Mlx(over_http.Server):
    engine = "mlx"
    body = {"logprobs": True}  # noqa: RUF012
    has_api_key = False

    def tokens_of(self, choice):
        return [entry["id"] for entry in choice["logprobs"]["content"]]


def assert_cached_prompts_count(served):
    for request in history_rules.REQUESTS[:3] * 2:
        assert served.output(request) == best_tokens(request)
    usage = served.post(text=request.text).json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] > 0


class TestOverHttp(over_http.OverHttp):
    SERVER = Mlx

    def test_a_cached_prompt_is_still_history(self, served):
        assert_cached_prompts_count(served)

    def test_a_prompt_that_is_cached_to_its_end(self, served):
        assert text_of(served.post(text="Whole")) == "qqqq"
        assert text_of(served.post(text="Wholeqqqq")) == "qqqq"

    def test_no_request_loads_another_model(self, served, tmp_path):
        missing = str(tmp_path / "missing")
        assert text_of(served.post(model=missing, draft_model=missing, adapters=missing)) == "qqqq"
        assert len(served.http.get("/v1/models").json()["data"]) == 1

    def test_fields_keep_mlx_lms_order_and_defaults(self, served):
        response = served.post(temperature=2, top_k=9, top_p=0.9, repetition_penalty=0)
        assert chain_of(response).endswith(") | top_p(0.9) | top_k(9) | temperature(2)")
        assert chain_of(served.post(dry_multiplier=1)).endswith("temperature(0)")

    def test_a_window_that_would_be_ignored_is_refused(self, served):
        response = served.post(repetition_penalty=2, repetition_context_size=5)
        assert (response.status_code, "window=" in response.text) == (400, True)


class TestWithADraftModel:
    """It takes mlx-lm's sequential path."""

    @pytest.fixture(scope="class")
    @classmethod
    def served(cls, folder, tmp_path_factory):
        kind = type("Drafting", (Mlx,), {"arguments": ("--draft-model", folder)})
        with over_http.serving(kind, folder, tmp_path_factory.mktemp("served")) as server:
            yield server

    def test_a_cached_prompt_is_still_history(self, served):
        assert_cached_prompts_count(served)

    def test_a_seed_gives_the_same_text_with_any_number_of_drafts(self, served):
        fields = {"samplers": "dry(1) | temperature(3)", "max_tokens": 12}
        texts = [
            text_of(served.post(**fields, seed=seed, num_draft_tokens=drafts))
            for seed, drafts in [(1, 1), (1, 3), (2, 3)]
        ]
        assert texts[0] == texts[1] != texts[2]

    def test_memory_is_refused(self, served):
        response = served.post(samplers="mirostat()")
        assert (response.status_code, "--draft-model" in response.text) == (400, True)


class TestWithNoConfig:
    """Requests with no chain are left to mlx-lm's own sampler."""

    @pytest.fixture(scope="class")
    @classmethod
    def served(cls, folder, tmp_path_factory):
        server = Mlx(tmp_path_factory.mktemp("served"))
        command = [sys.executable, "-m", "samplers_mlx.server", folder, "--port", str(server.port)]
        with processes.running(server, command, {}):
            yield server

    def test_a_plain_request_has_no_chain(self, served):
        response = served.post(logit_bias=X)
        assert (text_of(response), "X-Samplers-Chain" in response.headers) == ("xxxx", False)

    @pytest.mark.parametrize(
        "fields",
        [
            {"top_k": 10**6, "temperature": 1},
            {"top_k": True, "temperature": 1},
            {"top_logprobs": True},
            {"logit_bias": {"1": [1]}},
            {"stream_options": 5, "stream": True},
            {"response_format": {"type": "xml"}},
            {"max_tokens": 0},
            {"max_completion_tokens": 0},
            {"top_logprobs": 10**6},
            {"temperature": 10**400},
            {"logit_bias": {"999999999999": 1}},
            {"logit_bias": {str(tokens.SIZE): 1}},
            {"repetition_penalty": 10**400},
            {"seed": -5},
            {"stop": [5, None]},
            {"stop": 5},
            {"messages": 5},
            {"text": ["a", "b"]},
        ],
        ids=lambda fields: str(fields)[:40],
    )
    def test_a_bad_field_ends_only_its_own_request(self, served, fields):
        with ThreadPoolExecutor(1) as pool:
            neighbour = pool.submit(served.post, logit_bias=X, max_tokens=30)
            refusal = served.post(**fields)
        assert (refusal.status_code, bool(refusal.json()["error"]["message"])) == (400, True)
        assert text_of(neighbour.result()) == "x" * 30
        assert text_of(served.post(temperature=1, logit_bias=X)) == "xxxx"

    @pytest.mark.parametrize("route", ["/v1/completions", "/v1/chat/completions"])
    def test_a_body_with_no_prompt_is_refused(self, served, route):
        refusal = served.http.post(route, json={})
        assert (refusal.status_code, "did not contain" in refusal.text) == (400, True)

    def test_null_for_max_tokens_is_the_default(self, served):
        assert served.post(max_tokens=None, logit_bias=X, stop="xx").is_success

    def test_response_format_is_a_schema(self, served):
        wanted = {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}
        assert text_of(served.post(response_format=wanted)).strip() == "7"
