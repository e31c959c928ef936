"""`samplers serve` on real SGLang."""

from integration_tests.conformance import over_http, tokens
from integration_tests.sglang import serving

BIASES = {str(tokens.IDS["Z"]): 99, str(tokens.IDS["b"]): 50}


class Sglang(over_http.Server):
    engine = "sglang"
    arguments = (
        *(f"--{name.replace('_', '-')}={value}" for name, value in serving.ON_A_CPU.items()),
        f"--api-key={over_http.API_KEY}",
    )
    body = {"model": "default"}  # noqa: RUF012

    def variables(self, folder):
        return serving.variables(folder)

    def output(self, request, **fields):
        return super().output(request, **fields, return_token_ids=True)


class TestOverHttp(over_http.OverHttp):
    SERVER = Sglang

    def test_the_required_chain_acts_beside_structured_output(self, served):
        assert over_http.text_of(served.post(logit_bias=BIASES, regex="[Zb]{3}")) == "bbb"

    def test_a_route_that_is_not_read_as_http(self, served):
        def ask(**params):
            body = {"text": "a", "sampling_params": {"max_new_tokens": 3, **params}}
            return served.http.post("/generate", json=body)

        response = ask(logit_bias=BIASES, temperature=0.5)
        assert response.json()["text"] == "bbb"
        assert over_http.chain_of(response) == f"{over_http.REQUIRED} | temperature(0.5)"
        assert "requests use top_a" in ask(custom_params={"top_a": 0.1}).text
        assert ask(beam_width=2).status_code == 400
