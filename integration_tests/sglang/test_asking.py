"""The ways to ask for a chain, and what becomes of a request's own fields."""

import json
import re

import pytest

from integration_tests.conformance import cases, languages, through_transformers, tokens
from integration_tests.conformance.checks import assert_conforms
from integration_tests.conformance.driver import Request
from integration_tests.conformance.model import TRAPS
from integration_tests.sglang.client import asking, events
from integration_tests.sglang.serving import PRESETS
from samplers_trace import Trace

FIELDS = {"temperature": 1.7, "top_p": 0.9, "top_k": 20, "min_p": 0.01, "frequency_penalty": 1}
AS_A_CHAIN = "frequency_penalty(1) | temperature(1.7) | top_k(20) | top_p(0.9) | min_p(0.01)"
ONLY_Q = 'logit_bias({"q": 99})'
WAYS = {
    "text replaces the fields": ("top_k(50)", {**asking("top_k(50)"), **FIELDS}),
    "settings take them in": (
        f"{AS_A_CHAIN} | xtc(1)",
        {"custom_params": {"xtc_probability": 1}, **FIELDS},
    ),
    "settings as an object": ("top_a(0.3)", asking({"top_a": 0.3})),
    "settings as JSON text": ('ban(["the"])', asking(json.dumps({"banned_strings": ["the"]}))),
    "a setting wins": ("top_k(3)", {"custom_params": {"top_k": 3}, "top_k": 20}),
    "a preset": (PRESETS["creative"], asking("creative")),
    "a flat preset": ("top_k(30) | top_a(0.3)", asking("flat")),
    "a field wins over it": ("top_k(2) | top_a(0.3)", {**asking("flat"), "top_k": 2}),
    "even a neutral one": ("top_a(0.3)", {**asking("flat"), "top_k": -1}),
    "even the model's": ("top_k(4) | top_a(0.3)", {**asking("flat"), "top_k": TRAPS["top_k"]}),
    "greedy": ("dry(3) | temperature(0)", {**asking("dry(3) | xtc(1)"), "temperature": 0}),
    "SGLang's bias first": (
        "logit_bias({40: 5}) | top_k(3)",
        {**asking("top_k(3)"), "logit_bias": {"40": 5}},
    ),
    "others' keys": ("top_k(3)", {"custom_params": {"samplers": "top_k(3)", "samplers_entry": 1}}),
}


@pytest.mark.parametrize(("chain", "fields"), WAYS.values(), ids=WAYS)
def test_a_way_to_ask(server, chain, fields):
    request = Request(chain, cases.LOOP, 6)
    assert_conforms(request, server.reply(request, **fields))


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_routes(server, stream):
    for ask in server.chat, server.completion:
        response = ask(**asking(ONLY_Q), stream=stream, n=2)
        replies = events(response) if stream else [response.json()]
        texts = [
            choice.get("text")
            or (choice.get("message") or choice.get("delta") or {}).get("content")
            for reply in replies
            for choice in reply["choices"]
        ]
        assert "".join(filter(None, texts)) == "q" * 16


def alive_in_chat(server, **fields):
    [choice] = server.chat(logprobs=True, top_logprobs=12, max_tokens=1, **fields).json()["choices"]
    logprobs = [one["logprob"] for one in choice["logprobs"]["content"][0]["top_logprobs"]]
    return sum(one is not None and one > -9999 for one in logprobs)


def test_in_chat_text_replaces_the_models_defaults_and_settings_take_them_in(server):
    assert alive_in_chat(server, **asking("top_k(9)")) == 9
    assert 0 < alive_in_chat(server, custom_params={"dry_multiplier": 0.8}) <= TRAPS["top_k"]


def test_a_batch_with_a_chain_for_each_prompt(server):
    params = [{**asking(f'logit_bias({{"{c}": 99}})'), "max_new_tokens": 3} for c in "xy"]
    replies = server.http.post("/generate", json={"text": ["a", "b"], "sampling_params": params})
    assert [reply["text"] for reply in replies.json()] == ["xxx", "yyy"]


@pytest.mark.parametrize("seed", [None, 3])
def test_the_samples_of_one_request_differ(server, seed):
    response = server.completion(**asking("temperature(3) | mirostat(8)"), n=3, seed=seed)
    assert len({choice["text"] for choice in response.json()["choices"]}) == 3


def test_a_seed_gives_the_tokens_that_it_gives_in_transformers(server, model_folder):
    theirs = through_transformers.load(model_folder)(cases.TRACED)
    assert [r.tokens for r in server.engine(cases.TRACED)] == [r.tokens for r in theirs]


def test_a_seed_beside_logprobs_leaves_them_whole(server):
    request = Request("top_k(5)")
    replies = [server.reply(request, **asking(request.chain), sampling_seed=1) for _ in range(2)]
    assert_conforms(request, replies[0])
    assert replies[0].tokens == replies[1].tokens


def test_greedy_ties_go_to_the_lowest_id_in_any_company(server):
    tied = {**asking("logit_bias({50: 1e20, 40: 1e20, 60: 1e20}) | temperature(0)")}
    params = [{**fields, "max_new_tokens": 12} for fields in (tied, {"ignore_eos": True})]
    replies = server.http.post("/generate", json={"text": ["a", "b"], "sampling_params": params})
    assert replies.json()[0]["output_ids"] == [40] * 12


def test_a_stop_token_is_an_end_token(server):
    chain = "logit_bias({40: 99}) | min_length(3)"
    output = server.output(
        Request("", max_tokens=9), **asking(chain), stop_token_ids=[40, -1, 10**6]
    )
    assert (len(output), output[-1]) == (4, 40)


def test_sglangs_own_grammar_acts_first(server):
    response = server.post(
        Request(""), **asking('logit_bias({"c": 99, "q": 200})'), regex="[a-c]{3}"
    )
    assert response.json()["text"] == "ccc"


def test_a_json_schema_in_chat(server):
    [choice] = server.chat(**asking(languages.SCHEMA), max_tokens=200).json()["choices"]
    assert isinstance(json.loads(choice["message"]["content"]), dict)


def test_a_grammar_waits_for_the_end_of_thinking(server):
    chain = 'logit_bias({"q": 50, "</think>": 45}) | frequency_penalty(2) | regex("[a-c]{3}")'
    thinking = {"chat_template_kwargs": {"thinking": True}, "max_tokens": 30, "temperature": 0}
    [choice] = server.chat(**asking(chain), **thinking).json()["choices"]
    assert re.fullmatch("q+", choice["message"]["reasoning_content"])
    assert re.fullmatch("[a-c]{3}", choice["message"]["content"])


def test_a_reused_id_is_another_request_and_names_it_in_a_trace(server):
    server.trace.unlink(missing_ok=True)
    for text in "abc", "x":
        request = Request('frequency_penalty(1, scope="all")', text)
        fields = asking(f"log_sequence() | {request.chain}")
        assert_conforms(request, server.reply(request, {"rid": "mine"}, **fields))
    trace = Trace.load(server.trace)
    found = [(name[:5], tokens.decode(trace.sequence(name).prompt)) for name in trace.requests]
    assert found == [("mine-", "abc"), ("mine-", "x")]
