"""Which requests think first, by vLLM's own reasoning parsers."""

import json
from types import SimpleNamespace

import pytest
from vllm.config import ModelConfig, StructuredOutputsConfig

from integration_tests.conformance import tokens
from samplers_vllm import thinking


@pytest.fixture(scope="module")
def config(model_folder):
    model_config = ModelConfig(str(model_folder))
    return lambda **options: SimpleNamespace(
        model_config=model_config, structured_outputs_config=StructuredOutputsConfig(**options)
    )


@pytest.mark.parametrize(
    ("parser", "prompt", "body", "thinks"),
    [
        ("deepseek_r1", "Q", None, True),
        ("deepseek_r1", "Q<think>a</think>Q<think>", None, True),
        ("deepseek_r1", "Q<think></think>\n", None, False),
        ("deepseek_v3", "Q", None, False),
        ("deepseek_v3", "Q<think>\n", None, True),
        ("deepseek_v3", "Is <think> a word?", None, False),
        ("deepseek_v3", "Q", {"chat_template_kwargs": {"thinking": True}}, True),
        ("deepseek_v3", "Q", {"reasoning_effort": "low"}, True),
        ("deepseek_v3", "Q", {"reasoning": {"effort": "low"}}, True),
        ("deepseek_v3", "Q", {"reasoning_effort": "none"}, False),
        ("qwen3", "Q", None, True),
        ("qwen3", "Q<think>\n\n</think>\n\n", None, False),
    ],
    ids=repr,
)
def test_the_marker(config, parser, prompt, body, thinks):
    extra_args = {thinking.SWITCHES: thinking.switches_in(body, {})} if body else {}
    judge = thinking.Thinking(config(reasoning_parser=parser))
    assert judge.marker(tokens.encode(prompt), extra_args) == ("</think>" if thinks else None)


@pytest.mark.parametrize("parser", ["deepseek_r1", "deepseek_v3", "qwen3"])
def test_the_markers_are_the_parsers(config, parser):
    assert thinking.markers_of(config(reasoning_parser=parser)) == ("<think>", "</think>")
    assert thinking.markers_of(config()) is None


def test_a_request_overrides_the_servers_switches():
    body = {"chat_template_kwargs": {"a": 1, "b": None}, "thinking": {"type": "disabled"}}
    found = json.loads(thinking.switches_in(body, {"a": 0, "b": 0, "enable_thinking": True}))
    assert found == {"a": 1, "b": 0, "enable_thinking": False, "reasoning_effort": "none"}


def test_grammars_wait_only_where_vllms_own_do(config):
    assert thinking.is_awaited(config(reasoning_parser="qwen3"))
    assert not thinking.is_awaited(config(reasoning_parser="qwen3", enable_in_reasoning=True))
    assert not thinking.is_awaited(config())
