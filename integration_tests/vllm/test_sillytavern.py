"""Requests as SillyTavern's Aphrodite connection type sends them."""

import json

import pytest

from integration_tests.conformance import tokens
from integration_tests.conformance.cases import LOOP
from integration_tests.conformance.checks import assert_conforms
from integration_tests.conformance.driver import Request

# Every key that it sends, with the value that a fresh install gives or a usual one.
BODY = json.loads(r"""{
  "max_new_tokens": 8, "max_tokens": 8, "stream": true, "n": 1, "truncation_length": 1024,
  "api_type": "aphrodite", "api_server": "http://127.0.0.1:8000", "max_tokens_second": 0,
  "temperature": 1.3, "temperature_last": true, "top_p": 0.98, "top_k": -1, "min_p": 0.002,
  "top_a": 0, "tfs": 1, "typical_p": 1, "typical": 1, "epsilon_cutoff": 0, "eta_cutoff": 0,
  "nsigma": 0, "top_n_sigma": 0, "min_keep": 0, "skew": 0,
  "repetition_penalty": 1.1, "frequency_penalty": 0, "presence_penalty": 0,
  "no_repeat_ngram_size": 0, "smoothing_factor": 0, "smoothing_curve": 1,
  "dry_multiplier": 0.8, "dry_base": 1.75, "dry_allowed_length": 2, "dry_penalty_last_n": 0,
  "dry_sequence_breakers": "[\"\\n\",\":\",\"\\\"\",\"*\"]",
  "xtc_threshold": 0.05, "xtc_probability": 1,
  "mirostat_mode": 0, "mirostat_tau": 5, "mirostat_eta": 0.1,
  "adaptive_target": -0.01, "adaptive_decay": 0.9,
  "min_tokens": 0, "ban_eos_token": false, "ignore_eos": false, "add_bos_token": true,
  "custom_token_bans": [], "banned_strings": [],
  "stop": ["\nUser:"], "stopping_strings": ["\nUser:"], "include_stop_str_in_output": false,
  "skip_special_tokens": true, "spaces_between_special_tokens": true,
  "include_reasoning": true, "early_stopping": false
}""")
CHAIN = (
    "dry(0.8) | repetition_penalty(1.1) | top_p(0.98) | min_p(0.002) | xtc(1, 0.05)"
    " | temperature(1.3)"
)
REQUEST = Request(CHAIN, LOOP, BODY["max_tokens"])


def stream(server, **fields):
    body = {**BODY, "model": server.model, "prompt": LOOP, **fields}
    response = server.http.post("/v1/completions", json=body)
    assert response.is_success, response.text
    *events, last = (line.removeprefix("data: ") for line in response.text.split("\n\n") if line)
    assert last == "[DONE]"
    return [json.loads(event)["choices"][0] for event in events]


def test_a_full_body_runs_in_aphrodites_order(server):
    fields = {key: value for key, value in BODY.items() if key != "stream"}
    lift = {str(tokens.encode("d")[0]): 25}  # as much as DRY takes, or it would be cut unseen
    request = Request(f'logit_bias({{"d": 25}}) | {CHAIN}', LOOP, REQUEST.max_tokens)
    assert_conforms(request, server.reply(request, **fields, logit_bias=lift))


def test_a_full_body_streams_what_its_chain_gives(server):
    [choice] = server.complete(REQUEST, samplers=CHAIN, seed=3).choices
    chunks = stream(server, seed=3, sampler_seed=3)
    assert "".join(chunk["text"] for chunk in chunks) == choice.text
    assert chunks[-1]["finish_reason"] == "length"


@pytest.mark.parametrize(
    "guide",
    [{"guided_json": {"enum": ["yes"]}}, {"guided_grammar": r'root ::= "\"yes\""'}],
    ids=["json", "grammar"],
)
def test_guided_output(server, guide):
    assert json.loads("".join(chunk["text"] for chunk in stream(server, **guide))) == "yes"


def test_tokenize(server):
    reply = server.http.post("/v1/tokenize", json={"model": server.model, "prompt": LOOP}).json()
    assert (reply["tokens"], reply["count"]) == (tokens.encode(LOOP), len(tokens.encode(LOOP)))
