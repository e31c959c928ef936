"""Our grammars on a real server. A chat ends in `<think>` under `thinking`, else in `</think>`."""

import json

import jsonschema
import openai
import pytest

from integration_tests.conformance import grammar_rules, tokens
from integration_tests.conformance.driver import Request
from integration_tests.vllm.test_features import SCHEMA, TOOLS, spelling
from samplers_grammars import JsonSchema


def closed(**properties):
    fields = {"properties": properties, "required": list(properties)}
    return {"type": "object", **fields, "additionalProperties": False}


TEXT = {"type": "string"}
PERSON = closed(
    **dict.fromkeys(["name", "house", "blood", "job", "alive"], TEXT),
    wand=closed(wood=TEXT, core=TEXT, length={"type": "number"}),
)
DIGITS = 'regex("[0-9]{3}")'
THINKER = spelling("h", "m", "</think>", "o", "k", "4", "2", "7")


def test_a_nested_schema(server):
    brief = 'logit_bias({"\\"": 9, "}": 9})'  # a random model would never close a string
    chain = f"{JsonSchema(PERSON)} | {brief} | min_p(0.05) | temperature(1.2)"
    [choice] = server.chat(max_tokens=300, samplers=chain, seed=0).choices
    assert choice.finish_reason == "stop"
    jsonschema.validate(json.loads(choice.message.content), PERSON)


def test_each_of_n_choices_has_its_own_state(server):
    request = Request('regex("a1|bb22|ccc333") | temperature(50)', max_tokens=9, seed=0)
    texts = {one.text for one in server.complete(request, samplers=request.chain, n=8).choices}
    assert len(texts) > 1
    assert texts <= {"a1", "bb22", "ccc333"}


def test_streaming(server):
    events = list(server.complete(Request("", max_tokens=9), True, samplers='choice(["lumos"])'))
    assert "".join(event.choices[0].text for event in events) == "lumos"
    assert events[-1].choices[0].finish_reason == "stop"


def test_temperature_0_keeps_the_grammar(server):
    chain = f"xtc(1) | {DIGITS} | {spelling('a', '4', '2', '7')} | temperature(9)"
    assert server.complete(Request(""), samplers=chain, temperature=0).choices[0].text == "427"


@pytest.mark.parametrize(
    ("fields", "output", "reason"),
    [
        ({}, "ab</s>", "stop"),
        ({"min_tokens": 4}, "ab</s>", "stop"),
        ({"ignore_eos": True}, "ab</s></s>", "length"),
        ({"stop_token_ids": tokens.encode("a")}, "cba", "stop"),
    ],
    ids=str,
)
def test_it_ends_exactly_when_the_output_is_complete(server, fields, output, reason):
    chain = 'regex("[ac]b") | logit_bias({"a": 90, "</s>": 50})'
    [choice] = server.complete(Request(""), samplers=chain, **fields).choices
    assert (choice.token_ids, choice.finish_reason) == (tokens.encode(output), reason)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"structured_outputs": {"regex": "a"}}, "structured_outputs is a second"),
        ({"response_format": {"type": "json_object"}}, "response_format is a second"),
        ({"guided_json": SCHEMA}, "guided_json is a second"),
        ({"tools": TOOLS, "tool_choice": "required"}, "tool_choice is a second"),
        ({"samplers": 'regex("(")'}, "regex"),
        ({"samplers": 'regex("a", engine="outlines")'}, "SAMPLERS_GRAMMAR_ENGINES"),
        ({"stop_token_ids": [tokens.SIZE]}, f"below {tokens.SIZE}"),
    ],
    ids=lambda value: str(value)[:32],
)
def test_refusals(server, fields, message, stream):
    body = {"messages": [{"role": "user", "content": "Hi"}], "samplers": DIGITS, "stream": stream}
    response = server.http.post("/v1/chat/completions", json=body | fields)
    assert response.status_code == 400
    assert message in response.text


def test_a_constraint_that_only_vllm_knows_of_is_refused_too(server):
    """It holds calls of a strict tool to their schema, even if none is forced."""
    with pytest.raises(openai.BadRequestError, match="second constraint"):
        server.chat(samplers=DIGITS, tools=TOOLS)


@pytest.mark.parametrize(
    ("rule", "fields", "reasoning", "content"),
    [
        (DIGITS, {}, None, "427"),
        (DIGITS, {"chat_template_kwargs": {"thinking": True}}, "hm", "427"),
        (
            'regex("[0-9]{3}", after="o")',
            {"chat_template_kwargs": {"thinking": True}},
            "hm",
            "o427",
        ),
    ],
    ids=["no thinking", "thinking", "its own marker"],
)
def test_a_grammar_waits_for_the_end_of_thinking(server, rule, fields, reasoning, content):
    [choice] = server.chat(samplers=f"{rule} | {THINKER}", **fields).choices
    assert (choice.message.reasoning, choice.message.content) == (reasoning, content)


def test_each_prompt_of_a_request_is_judged_by_itself(server):
    prompts, chain = ["Q<think>\n", "Q<think></think>", "Q"], f"{DIGITS} | {THINKER}"
    reply = server.client.completions.create(
        model=server.model, prompt=prompts, extra_body={"samplers": chain}
    )
    assert [choice.text for choice in reply.choices] == ["hm</think>427", "427", "427"]


def test_a_grammar_that_fails_ends_its_request_alone(server):
    grammar_rules.assert_a_failure_ends_one_request(server)


def test_greedy_output_equals_transformers(server, model_folder):
    grammar_rules.assert_as_in_transformers(server.engine, model_folder)
