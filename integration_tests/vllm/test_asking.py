"""The ways to ask for a chain, and what becomes of the request's ordinary fields.

Each `Request` holds the chain that ought to run; the fields beside it are what is sent.
"""

import pytest

from integration_tests.conformance.cases import FEW, LOOP
from integration_tests.conformance.checks import assert_conforms
from integration_tests.conformance.driver import Request
from integration_tests.vllm.serving import DEFAULT, PRESETS

NEUTRAL = {"temperature": 1, "top_k": 0, "top_p": 1, "repetition_penalty": 1}
ORDINARY = {
    "temperature": 1.7,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.01,
    "repetition_penalty": 1.2,
    "frequency_penalty": 0.3,
    "presence_penalty": 0.4,
}
PENALTIES = "repetition_penalty(1.2) | frequency_penalty(0.3) | presence_penalty(0.4)"
CUTS = "temperature(1.7) | min_p(0.01) | top_k(40) | top_p(0.95)"
MODEL_DEFAULTS = "repetition_penalty(1.3) | temperature(0.5) | top_k(4) | top_p(0.9)"
# A bias of vLLM's own that lifts the loop's letters to where the cuts keep them.
LIFT = {str(token): 5 for token in Request("", "abcd").prompt}
LIFTED = 'logit_bias({"a": 5, "b": 5, "c": 5, "d": 5})'


@pytest.fixture(params=["vllm_xargs", "top level"])
def place(request):
    return lambda **fields: {"vllm_xargs": fields} if request.param == "vllm_xargs" else fields


@pytest.fixture
def check(server):
    def check(chain, **fields):
        request = Request(chain, LOOP, 5)
        assert_conforms(request, server.reply(request, **fields))

    return check


def test_chain_text_replaces_the_ordinary_fields(check, place):
    chain = "dry(0.8) | top_k(100)"
    check(chain, **place(samplers=chain), **ORDINARY)


@pytest.mark.parametrize("rest", ["", " | xtc(1, 0.01)", " | typical(0.1)", " | mirostat(9)"])
def test_temperature_0_keeps_the_edits_and_is_greedy(server, place, rest):
    edits = f"{FEW} | dry(2) | frequency_penalty(1)"
    request = Request(f"{edits} | temperature(0)", "abcacbabca", 8)
    assert_conforms(request, server.reply(request, **place(samplers=edits + rest), temperature=0))


def test_flat_settings(check, place):
    settings = place(dry_multiplier=0.8, dry_base=2, top_a=0.001, smoothing_factor=0.1)
    chain = f"{LIFTED} | dry(0.8, 2) | top_a(0.001) | quadratic_smoothing(0.1)"
    check(chain, **settings, **NEUTRAL, logit_bias=LIFT)


def test_dry_multiplier_changes_nothing_but_dry(check, place):
    fields = {**ORDINARY, "logit_bias": LIFT}
    check(f"{LIFTED} | {PENALTIES} | {CUTS}", samplers="", **fields)  # vLLM's own sampler
    chain = f"{LIFTED} | {PENALTIES} | dry(0.001) | {CUTS}"
    check(chain, **place(dry_multiplier=0.001), **fields)


def test_flat_settings_take_in_the_models_defaults(check, place):
    check(f"{MODEL_DEFAULTS} | xtc(1, 0.05)", **place(xtc_probability=1, xtc_threshold=0.05))


def test_a_body_for_llama_cpp_runs_in_its_order(check):
    fields = {"samplers": ["penalties", "min_p", "temperature"], "repeat_penalty": 1.2}
    chain = "repetition_penalty(1.2, window=4) | min_p(0.02) | temperature(1.8)"
    check(chain, **fields, repeat_last_n=4, min_p=0.02, temperature=1.8)


def test_a_preset_of_chain_text(check, place):
    check(PRESETS["creative"], **place(samplers="creative"))


def test_a_preset_of_flat_settings(check, place):
    check("top_a(0.3)", **place(samplers="flat"), **NEUTRAL)


def test_the_default_runs_where_a_request_asks_for_nothing(check):
    check(DEFAULT)


def test_the_default_yields_to_a_requests_own_settings(check):
    check("temperature(1.7) | top_k(40)", **NEUTRAL | {"temperature": 1.7, "top_k": 40})


def test_the_empty_text_opts_out_of_the_default(check, place):
    check(MODEL_DEFAULTS, **place(samplers=""))


@pytest.mark.parametrize("stream", [False, True])
def test_chat_takes_a_chain(server, place, stream):
    body = {"model": server.model, "messages": [{"role": "user", "content": "Hello"}]}
    chain = 'logit_bias({"o": 90, "k": 60}) | presence_penalty(100)'
    reply = server.client.chat.completions.create(
        **body, max_tokens=2, stream=stream, extra_body=place(samplers=chain)
    )
    parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    assert "".join(part.content or "" for part in parts) == "ok"
