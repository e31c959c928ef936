"""Bad requests get HTTP 400 with the core's message, and harm nothing."""

import openai
import pytest

import samplers
from integration_tests.conformance import tokens
from integration_tests.conformance.checks import assert_conforms
from integration_tests.conformance.driver import Request

BAD_TEXT = ["min_p(2)", "min_q(0.1)", "dry(0.8", "mirostat() | top_k(2)", "top_k(1)|" * 20_000]
BAD_FIELDS = [
    ({"dry_multiplier": -1}, "dry_multiplier"),
    ({"vllm_xargs": {"xtc_probability": "often"}}, "xtc_probability"),
    ({"mirostat": 1}, "mirostat"),
    ({"samplers": "creatve"}, "creative"),
    ({"vllm_xargs": {"samplers": 5}}, "samplers"),
    # Only with the tokenizer at hand can this one be refused.
    ({"samplers": f"logit_bias({{{tokens.SIZE}: 1}})"}, f"below {tokens.SIZE}"),
]


@pytest.fixture(autouse=True)
def the_server_still_works(server):
    yield
    request = Request("top_k(9)", max_tokens=1)
    assert_conforms(request, server.reply(request, samplers=request.chain))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("text", BAD_TEXT, ids=lambda text: text[:24])
def test_bad_chain_text(server, text, stream):
    with pytest.raises(samplers.SamplerError) as core:
        samplers.parse(text)
    for fields in {"samplers": text}, {"vllm_xargs": {"samplers": text}}:
        with pytest.raises(openai.BadRequestError) as refusal:
            server.complete(Request(""), stream, **fields)
        assert str(core.value) in refusal.value.body["message"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("fields", "named"), BAD_FIELDS, ids=str)
def test_bad_fields(server, fields, named, stream):
    with pytest.raises(openai.BadRequestError, match=named):
        server.complete(Request(""), stream, **fields)


@pytest.mark.parametrize(
    "body",
    [
        b'{"samplers": "top_k(1)"',
        b'["samplers"]',
        b'{"prompt": "x", "samplers": "top_k(1)", "vllm_xargs": 3}',
        b'{"prompt": "x", "dry_multiplier": NaN}',
        b'{"samplers": ' + b"[" * 100_000,
        b'{"samplers": "\xff"}',
    ],
    ids=lambda body: ascii(body[:60]),
)
def test_a_malformed_body(server, body):
    headers = {"content-type": "application/json"}
    assert server.http.post("/v1/completions", content=body, headers=headers).status_code == 400
