"""The middleware around an application that echoes what vLLM would get."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from vllm.config import ModelConfig

from integration_tests.docs.pages import ROOT, blocks
from samplers import parse
from samplers.toolkit.serving import NEUTRAL
from samplers_vllm import Middleware, params
from samplers_vllm.thinking import SWITCHES

ROUTE, KEY = "/v1/chat/completions", {"authorization": "Bearer key"}
MODEL_DEFAULTS = "repetition_penalty(1.3) | {}temperature(0.5) | top_k(4) | top_p(0.9)"


@pytest.fixture(scope="module")
def model_config(model_folder):
    return ModelConfig(str(model_folder), logits_processors=["samplers_vllm:Processor"])


@pytest.fixture
def app(model_config, monkeypatch):
    monkeypatch.setattr(params, "front", None)  # so that it is put back
    try:
        from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware
    except ImportError:
        pytest.skip("this release of vLLM keeps its check of the API key elsewhere")
    app = FastAPI()
    app.state.vllm_config = SimpleNamespace(
        model_config=model_config,
        speculative_config=None,
        parallel_config=SimpleNamespace(enable_batch_sharded_sampling=False),
        structured_outputs_config=SimpleNamespace(
            reasoning_parser="qwen3", enable_in_reasoning=False
        ),
        additional_config={},
    )
    app.state.args = SimpleNamespace(default_chat_template_kwargs=None)

    @app.post(ROUTE)
    @app.post("/tokenize")
    def echo(body: dict):
        return body

    app.add_middleware(AuthenticationMiddleware, tokens=["key"])
    app.add_middleware(Middleware)
    return app


def post(app, body, route=ROUTE, headers=KEY, **options):
    app.state.vllm_config.additional_config = {"samplers": options, "other": 1}
    with TestClient(app) as client:
        return client.post(route, json=body, headers=headers)


def chain_in(response):
    return parse(response.json()["vllm_xargs"]["samplers"])


def test_it_removes_what_it_takes_and_passes_the_rest(app):
    rest = {"messages": ["é"], "logit_bias": {"5": 1}, "min_tokens": 2, "n_predict": 9, "seed": 1}
    body = {**rest, "dry_multiplier": 1, "top_k": 7, "vllm_xargs": {"mine": 1, "top_a": 0.1}}
    text = (
        "repetition_penalty(1.3) | dry(1) | temperature(0.5) | top_k(7) | top_p(0.9) | top_a(0.1)"
    )
    xargs = {"mine": 1, **params.sealed(parse(text))}
    assert post(app, body).json() == {**rest, **NEUTRAL, "vllm_xargs": xargs}


def test_a_request_with_nothing_of_ours_is_untouched(app):
    body = {"messages": [], "temperature": 0.1, "logit_bias": {"5": 1}, "vllm_xargs": {"a": 1}}
    assert post(app, body).json() == body


def test_llamacpps_biases_join_the_chain(app):
    response = post(app, {"logit_bias": [[5, 2], [6, False]]})
    assert chain_in(response) == parse(
        f"logit_bias({{5: 2}}) | ban([[6]]) | {MODEL_DEFAULTS.format('')}"
    )
    assert "logit_bias" not in response.json()


def test_the_configuration_on_the_page(app):
    [options] = (json.loads(block)["samplers"] for block in blocks(ROOT / "docs/vllm.md", "json"))
    assert chain_in(post(app, {}, **options)) == parse(MODEL_DEFAULTS.format("dry(0.6) | "))
    assert chain_in(post(app, {"samplers": "story"}, **options)) == parse(
        options["presets"]["story"]
    )


@pytest.mark.parametrize(
    ("body", "takes_default"),
    [
        ({"tools": [{}]}, False),
        ({"tools": [{}], "tool_choice": "none"}, True),
        ({"tools": []}, True),
        ({"response_format": {"type": "json_object"}}, False),
        ({"response_format": {"type": "text"}}, True),
        ({"text": {"format": {"type": "json_schema"}}}, False),
        ({"output_config": {"format": {"type": "json_schema"}}}, False),
        ({"structured_outputs": {"regex": "a"}}, False),
        ({"guided_json": {"type": "object"}}, False),
        ({"guided_json": {}, "guided_grammar": ""}, True),
        ({"use_beam_search": True}, False),
    ],
    ids=str,
)
@pytest.mark.parametrize("default", ["xtc(1)", 'regex("a")'])
def test_who_gets_the_default(app, body, takes_default, default):
    response = post(app, body, default=default).raise_for_status()
    assert ("vllm_xargs" in response.json()) == takes_default


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"text": {"format": {"type": "json_schema"}}}, 400),
        ({"output_config": {"format": {"type": "json_schema"}}}, 400),
        ({"tools": [{}], "tool_choice": {"type": "function"}}, 400),
        ({"tools": [{}], "tool_choice": {"type": "any"}}, 400),
        ({"tools": [{}], "tool_choice": {"type": "allowed_tools", "mode": "required"}}, 400),
        ({"tools": [{}], "tool_choice": {"type": "allowed_tools", "mode": "auto"}}, 200),
        ({"tools": [{}], "tool_choice": "auto"}, 200),
        ({"response_format": {"type": "text"}, "guided_json": {}}, 200),
    ],
    ids=str,
)
def test_a_grammar_is_refused_beside_vllms_own(app, body, status):
    assert post(app, {"samplers": 'regex("a")', **body}).status_code == status


def test_a_chat_with_a_grammar_takes_its_switches_along(app):
    app.state.args.default_chat_template_kwargs = {"thinking": True}
    chat, completion = (
        post(app, {"samplers": 'regex("a")', key: []}).json()["vllm_xargs"]
        for key in ("messages", "prompt")
    )
    assert json.loads(chat[SWITCHES]) == {"thinking": True}
    assert SWITCHES not in completion


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"samplers": "xtc(1)", "use_beam_search": True}, "beam search"),
        ({"guided_json": {"type": "object"}, "guided_grammar": "root"}, "second constraint"),
        ({"mirostat": 2}, "speculative decoding"),
    ],
)
def test_refusals(app, body, message):
    app.state.vllm_config.speculative_config = object()
    response = post(app, body)
    assert response.status_code == 400
    assert message in response.text


def test_memory_is_refused_where_requests_move_between_ranks(app):
    assert post(app, {"mirostat": 2}).status_code == 200
    app.state.vllm_config.parallel_config.enable_batch_sharded_sampling = True
    assert "batch-sharded" in post(app, {"mirostat": 2}).text


@pytest.mark.parametrize(
    ("body", "constraint"),
    [
        ({"json_schema": {"type": "null"}, "grammar": ""}, {"json": {"type": "null"}}),
        ({"grammar": "root", "guided_grammar": "root"}, {"grammar": "root"}),
    ],
)
def test_other_servers_constraints_become_vllms(app, body, constraint):
    assert post(app, body).json() == {"structured_outputs": constraint}


@pytest.mark.parametrize(("options", "most"), [({}, 64 * 2**20), ({"max_body_bytes": 100}, 100)])
def test_it_bounds_what_it_reads(app, options, most):
    fitting = most - len(post(app, {"prompt": ""}).request.content)
    assert post(app, {"prompt": "x" * fitting}, **options).status_code == 200
    response = post(app, {"prompt": "x" * (fitting + 1)}, **options)
    assert response.status_code == 413
    assert "max_body_bytes" in response.text


def test_the_api_key_comes_first(app):
    assert post(app, {"samplers": "min_p(2)"}, headers={}).status_code == 401
    assert post(app, {"prompt": "x"}, "/v1/tokenize", headers={}).status_code == 401
    assert post(app, {"prompt": "x"}, "/v1/tokenize").json() == {"prompt": "x"}


@pytest.mark.parametrize(
    ("options", "has_processor", "message"),
    [
        ({}, False, "needs --logits-processors"),
        ("min_p(0.1)", True, "must be an object"),
        ({"preset": {}}, True, "unknown key 'preset'"),
        ({"max_body_bytes": "1"}, True, "max_body_bytes must be"),
        ({"default": "min_p(2)"}, True, "The default: min_p: p must be"),
        ({"presets": {"a": "ban([[99999]])"}}, True, "must be below"),
    ],
)
def test_a_bad_configuration_stops_the_start(app, monkeypatch, options, has_processor, message):
    config, sent = app.state.vllm_config, []
    config.additional_config = {"samplers": options}
    if not has_processor:
        monkeypatch.setattr(config.model_config, "logits_processors", None)

    async def send(event):
        sent.append(event)

    asyncio.run(app({"type": "lifespan"}, None, send))
    [event] = sent
    assert event["type"] == "lifespan.startup.failed"
    assert message in event["message"]
