"""Bad chains, and chains that SGLang would ignore."""

import pytest

from integration_tests.conformance import tokens
from integration_tests.conformance.driver import Request
from integration_tests.sglang.client import asking, events

BAD = {
    "min_p(2)": "min_p: p must be",
    "top_k(": "top_k",
    "creativ": "Did you mean 'creative'",
    f"ban([[{tokens.SIZE}]])": f"below {tokens.SIZE}",
    'regex("(")': "regex",
    5: "samplers must be chain text",
}


@pytest.mark.parametrize(("chain", "message"), BAD.items(), ids=map(str, BAD))
def test_a_bad_chain_gets_400_on_every_route(server, chain, message):
    responses = [server.post(Request(""), **asking(chain))]
    for ask in server.chat, server.completion:
        responses += [ask(**asking(chain), stream=stream) for stream in (False, True)]
    for response in responses:
        assert (response.status_code, message in response.text) == (400, True), response.text


def test_a_streaming_generate_gets_an_error_event(server):
    [event] = events(server.post(Request(""), {"stream": True}, **asking("min_p(2)")))
    assert (event["error"]["code"], "min_p" in event["error"]["message"]) == (400, True)


@pytest.mark.parametrize(
    ("top", "fields", "message"),
    [
        ({}, {"beam_width": 2, **asking("top_k(3)")}, "with beam_width"),
        ({}, {"regex": "a", **asking('regex("b")')}, "second constraint"),
        ({}, asking(["top_k(1)", "temperature"]), "samplers must be chain text"),
        ({}, {"custom_params": {"dry_multiplier": "x"}}, "dry_multiplier"),
        (
            {"return_sampling_mask": True},
            {"top_k": 5, **asking("top_k(3)")},
            "return_sampling_mask",
        ),
        ({"custom_logit_processor": "samplers"}, asking("top_k(3)"), "custom"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_go_with_a_chain(server, top, fields, message):
    response = server.post(Request(""), top, **fields)
    assert (response.status_code, message in response.text) == (400, True), response.text


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/responses", {"input": "Hi", "max_output_tokens": 4}),
        (
            "/v1/messages",
            {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4},
        ),
    ],
)
def test_a_route_that_has_no_custom_params(server, model_folder, route, body):
    body = {"model": str(model_folder), **body}
    assert server.http.post(route, json=body).is_success
    only_q = 'logit_bias({"q": 99})'
    for fields in asking(only_q), {"samplers": only_q}:
        assert "qqqq" in server.http.post(route, json=body | fields).text
