"""vLLM's own features keep working beside a chain."""

import json

import numpy as np
import pytest

from integration_tests.conformance import tokens
from integration_tests.conformance.cases import LOOP
from integration_tests.conformance.checks import assert_conforms
from integration_tests.conformance.driver import Request

SCHEMA = {
    "type": "object",
    "properties": {"k": {"enum": ["y", "z"]}},
    "required": ["k"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}]
# A random model would fill the JSON with spaces.
TERSE_IDS = {str(tokens.encode(text)[0]): -50 for text in " \n\t\r"}


def spelling(*texts):
    """A chain that makes any model say these tokens, each once and in this order."""
    biases = {text: 50 * (len(texts) - index) for index, text in enumerate(texts)}
    return f"logit_bias({json.dumps(biases)}) | presence_penalty(10000)"


@pytest.fixture(params=["y", "z"])
def letter(request):
    """The chain must decide between the two values that the grammar allows."""
    return request.param


@pytest.fixture(params=["text", "flat"])
def favouring(request, letter):
    [other] = {"y", "z"} - {letter}
    if request.param == "flat":
        return {"banned_strings": [other], "dry_multiplier": 0.8, "logit_bias": TERSE_IDS}
    return {"samplers": f'ban(["{other}"]) | dry(0.8) | min_p(0.1)', "logit_bias": TERSE_IDS}


def test_structured_output(server, favouring, letter):
    form = {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}}
    [choice] = server.chat(response_format=form, **favouring).choices
    assert json.loads(choice.message.content) == {"k": letter}


def test_a_tool_call(server, favouring, letter):
    named = {"type": "function", "function": {"name": "f"}}
    [choice] = server.chat(max_tokens=80, tools=TOOLS, tool_choice=named, **favouring).choices
    [call] = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("f", {"k": letter})


@pytest.mark.parametrize(
    "fields",
    [{"tools": TOOLS}, {"structured_outputs": {"regex": "[a-z]{8}"}}],
    ids=["tools", "structured output"],
)
def test_the_default_is_skipped_for(server, fields):
    def first_row(**more):
        [choice] = server.chat(max_tokens=1, seed=0, logprobs=True, top_logprobs=8, **more).choices
        return sorted(entry.logprob for entry in choice.logprobs.content[0].top_logprobs)

    assert first_row(**fields) == pytest.approx(first_row(**fields, samplers=""), abs=1e-3)


def test_the_reasoning_parser(server):
    chain = spelling("h", "m", "</think>", "o", "k", "</s>")
    [choice] = server.chat(samplers=chain, chat_template_kwargs={"thinking": True}).choices
    assert (choice.message.reasoning, choice.message.content) == ("hm", "ok")


def test_logit_bias_acts_once_and_before_the_chain(server):
    request = Request("logit_bias({40: 6, 41: 5}) | min_p(0.01) | temperature(2)")
    fields = {"samplers": "min_p(0.01) | temperature(2)", "logit_bias": {"40": 6, "41": 5}}
    assert_conforms(request, server.reply(request, **fields))


def test_a_chain_revives_no_token_outside_the_allowed_ids(server):
    fields = {"samplers": "logit_bias({50: 90}) | temperature(5)", "allowed_token_ids": [40, 41]}
    reply = server.reply(Request(""), **fields)
    assert set(np.nonzero(reply.logprobs > -np.inf)[1]) == {40, 41}


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({}, "abc", "stop"),
        ({"stop": ["bc"]}, "a", "stop"),
        ({"stop_token_ids": tokens.encode("b")}, "a", "stop"),
        ({"min_tokens": 4}, "abcd", "stop"),
        ({"ignore_eos": True}, "abcde", "length"),
    ],
    ids=str,
)
def test_stopping(server, fields, text, reason):
    chain = spelling("a", "b", "c", "</s>", "d", "e")
    [choice] = server.complete(Request("", max_tokens=6), samplers=chain, **fields).choices
    assert (choice.text, choice.finish_reason) == (text, reason)


def test_min_length_holds_back_the_requests_own_stop_tokens(server):
    chain = spelling("s", "a", "b") + " | min_length(2)"
    reply = server.reply(Request(""), samplers=chain, stop_token_ids=tokens.encode("s"))
    assert reply.tokens == tokens.encode("abs")


@pytest.mark.parametrize("asked", [{"samplers": "top_a(0.3)"}, {"top_a": 0.3}], ids=str)
def test_other_xargs_are_left_alone(server, asked):
    request = Request("top_a(0.3)")
    neutral = {"temperature": 1, "top_k": 0, "top_p": 1, "repetition_penalty": 1}
    xargs = {**asked, "for_another_plugin": "x", "and_a_list": [1, 2]}
    assert_conforms(request, server.reply(request, vllm_xargs=xargs, **neutral))


def test_each_of_n_choices_has_its_own_history(server):
    request = Request('frequency_penalty(1, scope="all") | temperature(3)', LOOP, 6)
    replies = server.replies(request, samplers=request.chain, n=3)
    assert len({tuple(reply.tokens) for reply in replies}) == 3
    for reply in replies:
        assert_conforms(request, reply)


@pytest.mark.parametrize("seed", [None, 7])
def test_each_of_n_choices_has_its_own_randomness(server, seed):
    request = Request("temperature(3) | mirostat(8)", max_tokens=6, seed=seed)
    first, again = (
        [tuple(reply.tokens) for reply in server.replies(request, samplers=request.chain, n=3)]
        for _ in range(2)
    )
    assert len(set(first)) == 3
    assert (first == again) == (seed is not None)


def test_history_rules_see_a_prompt_that_came_from_the_prefix_cache(server):
    request = Request('frequency_penalty(0.2, scope="all")', "Cached: " + LOOP * 5)
    server.complete(request, samplers="")
    hits = server.metric("prefix_cache_hits_total")
    assert_conforms(request, server.reply(request, samplers=request.chain))
    assert server.metric("prefix_cache_hits_total") >= hits + 64
