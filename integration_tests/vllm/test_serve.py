"""`samplers serve` on real vLLM."""

from integration_tests.conformance import over_http, tokens


class Vllm(over_http.Server):
    engine = "vllm"
    arguments = (
        *("--enforce-eager", "--dtype", "float32", "--max-num-seqs", "16"),
        *("--served-model-name", "tiny", "--api-key", over_http.API_KEY),
        "--enable-scale-out",
    )
    body = {"model": "tiny", "return_token_ids": True}  # noqa: RUF012


class TestOverHttp(over_http.OverHttp):
    SERVER = Vllm

    def test_the_required_chain_acts_beside_structured_output(self, served):
        fields = {
            "logit_bias": {str(tokens.IDS["Z"]): 99},
            "structured_outputs": {"regex": "[Zb]{3}"},
        }
        assert over_http.text_of(served.post(**fields)) == "bbb"

    def test_a_request_that_cannot_carry_it_is_refused(self, served):
        response = served.post(use_beam_search=True)
        assert (response.status_code, "beam search" in response.text) == (400, True)

    def test_a_route_that_the_middleware_does_not_read(self, served):
        def ask(**params):
            body = {"token_ids": [40], "sampling_params": {"max_tokens": 3, **params}}
            return served.http.post("/inference/v1/generate", json={"model": "tiny", **body})

        biases = {tokens.IDS["Z"]: 99, tokens.IDS["b"]: 50}
        assert ask(logit_bias=biases).json()["choices"][0]["token_ids"] == [tokens.IDS["b"]] * 3
        assert "requests use top_a" in ask(extra_args={"samplers": "top_a(0.1)"}).text
