"""From a request to a chain, as the servers' adapters do it."""

import contextlib
import re
import sys
import warnings

import numpy as np
import pytest
from pydantic.dataclasses import dataclass

from samplers import Sampler, SamplerError, apply, parse
from samplers.primitives import Ban, Follower, KeepBest, Mask
from samplers.toolkit import serving
from samplers.toolkit.serving import NEUTRAL, Intake, is_setting

PRESETS = {"wild": "min_p(0.1) | temperature(3)", "calm": {"dry_multiplier": 1, "temp": 0.5}}
FIELDS = {"temperature": 0.7, "top_k": 40, "top_p": 0.9, "min_p": 0.05, "repetition_penalty": 1.1}
OWN = "temperature(0.7) | min_p(0.05) | top_k(40) | top_p(0.9)"


def intake(default=None):
    return Intake("min_p top_k top_p", PRESETS, default)


CHAINS = [
    # Nothing of ours.
    ({}, FIELDS, None),
    ({"samplers": ""}, FIELDS, None),
    ({"dry_multiplier": None, "api_type": "vllm"}, FIELDS, None),
    # Chain text is all.
    ({"samplers": "xtc(1)"}, FIELDS, "xtc(1)"),
    ({"samplers": "xtc(1)", "dry_multiplier": 1}, FIELDS, "xtc(1)"),
    ({"samplers": "xtc(1)", "logit_bias": [[1, False]]}, FIELDS, "ban([[1]]) | xtc(1)"),
    ({"samplers": "wild"}, FIELDS, PRESETS["wild"]),
    # But for a wish to be greedy.
    (
        {"samplers": "xtc(1) | dry(1) | temperature(2) | ban([[1]]) | mirostat()"},
        {"temperature": 0},
        "dry(1) | ban([[1]]) | temperature(0)",
    ),
    ({"samplers": "xtc(1) | temperature(0)"}, {"temperature": 0}, "temperature(0)"),
    ({"samplers": "xtc(1) | temperature(0)"}, NEUTRAL, "xtc(1) | temperature(0)"),
    # Flat settings add, and what the engine runs keeps its order.
    ({"dry_multiplier": 0}, FIELDS, f"repetition_penalty(1.1) | {OWN}"),
    ({"DRY_multiplier": 1}, FIELDS, f"repetition_penalty(1.1) | dry(1) | {OWN}"),
    ({"samplers": '{"dry_multiplier": 1}'}, NEUTRAL, "dry(1)"),
    ({"samplers": "", "dry_multiplier": 1}, NEUTRAL, "dry(1)"),
    (
        {"xtc_probability": 1, "nsigma": 2, "mirostat": 2, "rep_pen": 1},
        FIELDS,
        f"{OWN} | top_n_sigma(2) | xtc(1) | mirostat()",
    ),
    ({"repeat_penalty": 1.3}, {"repetition_penalty": 1.1}, "repetition_penalty(1.3)"),
    ({"repeat_last_n": 9}, {"repetition_penalty": 1.1}, "repetition_penalty(1.1, window=9)"),
    ({"top_a": 0.1, "api_type": "tabby"}, {"temperature": 2}, "temperature(2) | top_a(0.1)"),
    (
        {"top_a": 0.1, "temperature_last": True, "mirostat": 2},
        {"temperature": 2},
        "top_a(0.1) | temperature(2) | mirostat()",
    ),
    ({"samplers": "calm"}, {"top_k": 5}, "dry(1) | temperature(0.5) | top_k(5)"),
    ({"samplers": "calm"}, {"temperature": 2}, "dry(1) | temperature(2)"),
    # A tool that is named, or whose order is given, gets its own way.
    (
        {"samplers": ["top_p", "temperature"]},
        {"temperature": 2, "top_p": 0.5},
        "top_p(0.5) | temperature(2)",
    ),
    ({"samplers": "top_p;temp"}, {"temperature": 2, "top_p": 0.5}, "top_p(0.5) | temperature(2)"),
    ({"samplers": "kypmt"}, {"temperature": 2, "top_p": 0.5}, "top_p(0.5) | temperature(2)"),
    ({"dialect": "llamacpp"}, {"repetition_penalty": 2}, "repetition_penalty(2, window=64)"),
    (
        {"api_type": "aphrodite", "dry_multiplier": 1},
        {"repetition_penalty": 2, "min_p": 0.1, "top_k": 5},
        "dry(1) | repetition_penalty(2) | top_k(5) | min_p(0.1)",
    ),
]


@pytest.mark.parametrize(("settings", "fields", "text"), CHAINS)
def test_the_chain_of_a_request(settings, fields, text):
    assert intake().chain_for(settings, fields) == (text and parse(text))


def test_the_models_defaults_yield_to_all_else():
    model = {"temperature": 0, "top_k": 20, "top_p": 0.8}
    chain = intake().chain_for({"samplers": "calm"}, {"top_p": 1}, model)
    assert chain == parse("dry(1) | temperature(0.5) | top_k(20)")
    assert intake().chain_for({"samplers": "xtc(1)"}, {}, model) == parse("xtc(1)")


DEFAULTS = [
    ("wild", {}, {"top_k": None}, PRESETS["wild"]),
    ("wild", {}, {"temperature": 1}, None),
    ("xtc(1)", {"top_a": 0.1}, {}, "top_a(0.1)"),
    ("xtc(1)", {"samplers": ""}, {}, None),
    ("calm", {}, {}, "dry(1) | temperature(0.5)"),
    ("calm", {"dry_multiplier": 2}, {"temperature": 1}, "dry(2)"),
    ("calm", {"samplers": ""}, {}, None),
    ("calm", {"samplers": "xtc(1)"}, {}, "xtc(1)"),
    (None, {}, {}, None),
]


@pytest.mark.parametrize(("default", "settings", "fields", "text"), DEFAULTS)
def test_the_default_yields_to_the_request(default, settings, fields, text):
    assert intake(default).chain_for(settings, fields, takes_default=True) == (text and parse(text))


REFUSED = [
    ({"samplers": "wilde"}, "Did you mean 'wild'? This server's presets: wild, calm."),
    ({"samplers": "min_p(2)"}, "min_p: p must be"),
    *(({"samplers": word}, "samplers must be chain text") for word in ("dry", "temp", "tested")),
    ({"samplers": parse("xtc(1)")}, "plain JSON values"),
    *((settings, "must map keys to values") for settings in (None, "top_k", [])),
    ({"samplers": 5}, "samplers must be chain text"),
    ({"samplers": ["min_p(0.1)"]}, "samplers must be chain text"),
    ({"samplers": '{"dry_multipler": 1}'}, "Did you mean 'dry_multiplier'?"),
    ({"dry_multiplier": float("nan")}, "Setting 'dry_multiplier' must be"),
    ({"rep_pen": 1.1, "repeat_penalty": 1.2}, "their values disagree"),
]


@pytest.mark.parametrize(("settings", "message"), REFUSED)
def test_bad_requests_are_refused(settings, message):
    with pytest.raises(SamplerError, match=re.escape(message)):
        intake().chain_for(settings, FIELDS)


@pytest.mark.parametrize("key", ["top_k", "api_type", "samplers"])
def test_nesting_is_refused_at_every_depth_around_the_interpreters_own_limit(key):
    server, value = intake(), []
    for depth in range(sys.getrecursionlimit() + 10):
        value = [value]
        if depth > sys.getrecursionlimit() - 200:
            with pytest.raises(SamplerError):
                server.chain_for({key: value}, FIELDS)


@pytest.mark.parametrize(
    ("presets", "default", "message"),
    [
        (["a"], None, "presets must map names to chains"),
        ({"a": "min_p(2)"}, None, "The preset 'a': min_p: p must be"),
        ({"a": {"minp": 1}}, None, "The preset 'a': Unknown setting 'minp'"),
        ({"a": 1}, None, "The preset 'a': it must be chain text or flat settings"),
        (PRESETS, "wilde", "The default: samplers must be"),
    ],
)
def test_a_bad_configuration_is_refused(presets, default, message):
    with pytest.raises(SamplerError, match=re.escape(message)):
        Intake("top_k top_p min_p", presets, default)


@pytest.mark.parametrize("text", ["min_p(0.1)", "min_p(2)"])
def test_a_request_with_many_prompts_is_read_once(monkeypatch, text):
    server, calls, parse_text = intake(), [], serving.presets.parse_text
    monkeypatch.setattr(
        serving.presets, "parse_text", lambda text: calls.append(text) or parse_text(text)
    )
    for _ in range(3):
        with contextlib.suppress(SamplerError):
            server.chain_for({"samplers": text}, FIELDS)
    assert calls == [text]


def test_only_sampler_keys_are_settings():
    keys = ["samplers", "XTC_probability", "dialect", "seed", "max_tokens", "session_id", 5]
    assert list(filter(is_setting, keys)) == keys[:3]


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ('xtc(1) | regex("a") | top_k(2)', 'xtc(1) | regex("a", after="</think>") | top_k(2)'),
        ("""json_schema('{}')""", """json_schema('{}', after="</think>")"""),
        ('choice(["a"], after=":")', 'choice(["a"], after=":")'),
        ("xtc(1)", "xtc(1)"),
    ],
)
def test_a_grammar_without_a_marker_gets_one(text, marked):
    assert serving.starting_after(parse(text), "</think>") == parse(marked)


def test_a_grammar_must_be_the_only_constraint():
    serving.check_sole_constraint(parse("xtc(1)"), "response_format")
    serving.check_sole_constraint(parse('regex("a")'), None)
    with pytest.raises(SamplerError, match="response_format is a second constraint"):
        serving.check_sole_constraint(parse('regex("a")'), "response_format")


def test_a_grammar_engine_must_be_listed_for_a_request_or_a_default(monkeypatch):
    text = 'regex("a", engine="outlines")'
    monkeypatch.delenv("SAMPLERS_GRAMMAR_ENGINES", raising=False)
    with pytest.raises(SamplerError, match="SAMPLERS_GRAMMAR_ENGINES"):
        intake().chain_for({"samplers": text}, {})
    with pytest.raises(SamplerError, match=r"The default: .*SAMPLERS_GRAMMAR_ENGINES"):
        intake(text)
    monkeypatch.setenv("SAMPLERS_GRAMMAR_ENGINES", "lmfe,outlines")
    assert intake(text).chain_for({}, {}, takes_default=True) == parse(text)
    assert intake().chain_for({"samplers": text}, {}).has_grammar


class Stubborn(Follower):
    words = 1

    def follow(self, kept, tokens):
        return not tokens

    @classmethod
    def fill(cls, followers, masks):
        return {}


@dataclass(frozen=True)
class AllowsNothing(Sampler):
    def lower(self, vocabulary):
        return [Mask(Stubborn, 0)]


def test_a_server_is_warned_of_each_request_that_a_grammar_ends():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        serving.report_early_endings()
        apply(np.zeros((2, 4), np.float32), AllowsNothing(), outputs=[[1], [1]])
    assert sum("does not allow" in str(one.message) for one in caught) == 2


def test_a_plugin_that_bans_and_cuts_keeps_its_ban_under_temperature_0():
    @dataclass(frozen=True)
    class Both(Sampler):
        def lower(self, vocabulary):
            return [Ban([[2]]), KeepBest(2)]

    result = apply(np.float32([[1, 2, 3]]), serving.as_greedy(Both() | parse("xtc(1)")))
    assert np.isfinite(result).tolist() == [[False, True, False]]


def test_a_server_starts_without_a_tokenizer_that_it_cannot_read(tokenizer):
    assert serving.readable_tokenizer(tokenizer) is tokenizer
    with pytest.warns(RuntimeWarning, match="cannot read a str.*Give token ids"):
        assert serving.readable_tokenizer("it has no get_vocab") is None
