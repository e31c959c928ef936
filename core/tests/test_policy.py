"""What a config requires, allows and forbids, and how `samplers serve` reads it."""

import json
import os
import re
import sys

import pytest

from samplers import SamplerError, cli, parse
from samplers.commands import serve
from samplers.toolkit.serving import Config, Front, http

PRESETS = {"story": "dry(0.8, breakers=[]) | xtc(0.5)", "calm-1": {"top_k": 5, "temp": 0.5}}


def chain_of(body, model_fields=None, **config):
    config = Config.of({"presets": PRESETS, **config}, "config")
    return Front(config, None, model_fields or {}, [0]).take(body, "/v1/completions")[1]


@pytest.mark.parametrize(
    ("body", "config", "text"),
    [
        ({"samplers": "story | temperature(0.7)"}, {}, f"{PRESETS['story']} | temperature(0.7)"),
        ({"samplers": "min_p(0.1)|calm-1"}, {}, "min_p(0.1) | temperature(0.5) | top_k(5)"),
        ({}, {"default": "story | top_k(2)"}, f"{PRESETS['story']} | top_k(2)"),
        ({}, {"require": "ban([[1]])"}, "ban([[1]])"),
        ({"top_k": 3}, {"require": "ban([[1]])"}, "ban([[1]]) | top_k(3)"),
        ({"temperature": 0}, {"require": "xtc(1)"}, "xtc(1) | temperature(0)"),
        ({"samplers": "", "tools": [{}]}, {"require": "min_p(0.1)"}, "min_p(0.1)"),
        (
            {"samplers": "top_k(3)"},
            {"require": "min_p(0.1) | mirostat()"},
            "min_p(0.1) | top_k(3) | mirostat()",
        ),
        ({"samplers": "story"}, {"allow": []}, PRESETS["story"]),
        (
            {"samplers": "calm-1", "top_p": 0.5},
            {"allow": ["top_p"]},
            "temperature(0.5) | top_k(5) | top_p(0.5)",
        ),
        ({"samplers": "top_k(1)", "min_tokens": 3}, {}, "min_length(3) | top_k(1)"),
        ({}, {"forbid": ["xtc"], "require": "xtc(1)"}, "xtc(1)"),
        ({"top_k": 3, "temperature": 1}, {"allow": ["top_k"]}, None),
    ],
    ids=str,
)
def test_the_chain_under_a_config(body, config, text):
    assert chain_of(body, **config) == (text and parse(text))


def test_the_models_defaults_are_not_the_requests_choice():
    assert chain_of({"top_a": 0.1}, {"top_k": 4}, forbid=["top_k"]) == parse(
        "top_k(4) | top_a(0.1)"
    )


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("top_k", {"top_k": 3}),
        ("top_k", {"samplers": "top_k(3)"}),
        ("top_k", {"samplers": '{"top_k": 3}'}),
        ("top_k", {"samplers": "calm-1", "top_k": 6}),
        ("xtc", {"samplers": PRESETS["story"]}),
        ("xtc", {"samplers": "story | xtc(0.5)"}),
        ("repetition_penalty", {"rep_pen": 1.2}),
        ("logit_bias", {"logit_bias": {"5": 1}}),
        ("min_length", {"min_tokens": 5}),
        ("json_schema", {"json_schema": {"type": "null"}}),
        ("json_schema", {"response_format": {"type": "json_object"}}),
        ("regex", {"structured_outputs": {"regex": "a"}}),
    ],
    ids=str,
)
def test_a_forbidden_sampler_is_refused_however_it_is_asked_for(name, body):
    for config in {"forbid": [name]}, {"allow": ["min_p"]}:
        with pytest.raises(
            SamplerError, match="does not let requests use " + name * ("forbid" in config)
        ):
            chain_of(body, **config)


@pytest.mark.parametrize(
    "body", [{"samplers": "adaptive_p(0.5)"}, {"use_beam_search": True}], ids=str
)
def test_a_request_that_cannot_carry_the_required_chain_is_refused(body):
    with pytest.raises(SamplerError, match=r"to every request|beam search"):
        chain_of(body, require="mirostat()")


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("json_schema", {"tools": [{}], "tool_choice": "required"}),
        ("json_schema", {"structured_outputs": {"json": {}}}),
        ("ban", {"allowed_token_ids": [1]}),
    ],
)
def test_the_engines_other_ways_to_constrain_count(name, body):
    with pytest.raises(SamplerError, match=f"use {name}"):
        chain_of(body, forbid=[name])


class Biasing(Front):
    def left_to_engine(self, body, path):
        return ["logit_bias"]


def test_no_bias_overflows_before_the_required_chain():
    front = Biasing(Config.of({"require": "ban([[5]])"}, "config"), None, {}, [0])
    assert front.take({"logit_bias": {"5": 100}}, "/")[0] == {"logit_bias": {"5": 100}}
    with pytest.raises(SamplerError, match="-100 to 100"):
        front.take({"logit_bias": {"5": 1e39}}, "/")


@pytest.mark.parametrize(
    "text", [b'{"x": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", b"\xff", b"[]"], ids=len
)
def test_a_body_that_cannot_be_judged_never_reaches_the_engine(text):
    with pytest.raises(SamplerError, match="must be a JSON object"):
        http.rewritten(Front(Config.of({}, "config"), None, {}, [0]), text, "/")


@pytest.fixture
def launch(monkeypatch, tmp_path, capsys):
    """Runs `samplers serve` up to its `exec`, as if every engine were installed."""
    monkeypatch.setattr(os, "environ", {**os.environ, "PROMETHEUS_MULTIPROC_DIR": str(tmp_path)})
    monkeypatch.setattr(serve, "find_spec", lambda package: True)

    def run(*arguments, config=None):
        commands = []
        monkeypatch.setattr(os, "execv", lambda python, command: commands.append(command))
        if config is not None:
            (tmp_path / "config.yaml").write_text(config)
            arguments = "--config", str(tmp_path / "config.yaml"), *arguments
        status = cli.main(["serve", "a/model", *arguments])
        assert status == 1 - len(commands)
        return commands[0] if commands else capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("requires: dry(1)", "unknown key 'requires'. Did you mean 'require'?"),
        ("require: dry(-1)", "The require chain: dry: multiplier must be"),
        ("default: nonesuch", "The default: samplers must be chain text"),
        ("presets: {a: missing.json}", "The preset 'a': "),
        ("presets: [a]", "presets must map names"),
        ("forbid: [drry]", "forbid has the unknown sampler 'drry'. Did you mean 'dry'?"),
        ("allow: dry", "allow must be a list"),
        ("max_cost: lots", "max_cost must be a positive number"),
        ("max_body_bytes: 0", "max_body_bytes must be"),
        ("[1, 2]", "must be an object"),
    ],
)
def test_a_mistake_in_the_config_stops_the_launch_and_names_the_key(launch, config, message):
    assert message in launch("--engine", "vllm", config=config)


def test_the_engines_own_arguments_are_passed_on(launch):
    theirs = "--logits-processors", "mine:A", "mine:B", "--port", "1"
    command = launch("--engine", "vllm", "--port", "9", "--", *theirs, config="")
    assert command[0] == sys.executable
    assert " ".join(command).endswith(
        "serve a/model --host 127.0.0.1 --port 9 --port 1 --middleware samplers_vllm.Middleware "
        "--logits-processors mine:A mine:B samplers_vllm:Processor"
    )


def test_the_default_engine_is_the_one_that_is_installed(launch, monkeypatch):
    assert "Choose one with --engine" in launch()
    monkeypatch.setattr(serve, "find_spec", "sglang".__eq__)
    assert "sglang.launch_server" in launch()
    assert "vllm is not installed" in launch("--engine", "vllm")
    monkeypatch.setattr(serve, "find_spec", lambda package: None)
    assert "No engine" in launch()


def test_the_variable_holds_json_or_a_path(monkeypatch, tmp_path):
    (tmp_path / "one.yaml").write_text("top_k: 3")
    given = {"presets": {"a": "one.yaml", "b": {"file": "one.yaml", "dialect": "llamacpp"}}}
    (tmp_path / "config.json").write_text(json.dumps(given))
    monkeypatch.setenv("SAMPLERS_CONFIG", str(tmp_path / "config.json"))
    chains = Config.from_environment().intake().presets.chains
    assert [re.findall(r"top_k\(\d+\)", str(chains[name])) for name in "ab"] == [["top_k(3)"]] * 2
    monkeypatch.setenv("SAMPLERS_CONFIG", '{"require": "top_k(2)"}')
    assert Config.from_environment().intake().required == parse("top_k(2)")
