"""Flat settings. Expected chains are worked out from the keys' definitions, not from a run."""

import json
import random
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import samplers
from samplers import Chain, Dry, MinP, SamplerError
from samplers.settings.table import NAMES

pytestmark = pytest.mark.filterwarnings("error")


def parse(spec, dialect="native"):
    """Some aliases would give away another dialect, and those have tests of their own."""
    return samplers.parse(spec, dialect)


ALIASES = [
    ("repetition_penalty repeat_penalty rep_pen", 1.1, "repetition_penalty(1.1)", [1]),
    ("frequency_penalty freq_pen", -0.5, "frequency_penalty(-0.5)", [0]),
    ("presence_penalty presence_pen", 0.5, "presence_penalty(0.5)", [0]),
    ("dry_multiplier", 0.8, "dry(0.8)", [0]),
    ("no_repeat_ngram_size", 3, "no_repeat_ngram(3)", [0]),
    ("top_k", 40, "top_k(40)", [0, -1]),
    ("tfs tfs_z", 0.9, "tail_free(0.9)", [1, 1.5]),
    ("typical_p typical", 0.9, "typical(0.9)", [1, 2]),
    ("top_p", 0, "top_p(0)", [1, 1.01]),
    ("min_p", 0.05, "min_p(0.05)", [0, -0.1]),
    ("xtc_probability", 0.5, "xtc(0.5)", [0]),
    ("temperature temp", 0.7, "temperature(0.7)", [1]),
    ("smoothing_factor", 0.3, "quadratic_smoothing(0.3)", [0]),
]
MORE_ALIASES = [
    ("min_tokens min_new_tokens min_length", 5, "min_length(5)", [0]),
    ("top_n_sigma nsigma", 1.5, "top_n_sigma(1.5)", [0, -1]),
    ("top_a", 0.2, "top_a(0.2)", [0, -1]),
    ("top_h", 0.4, "top_h(0.4)", [1, 2]),
    ("epsilon_cutoff", 3e-4, "epsilon(0.0003)", [0, False]),
    ("eta_cutoff", 1e-12, "eta(1e-12)", [0, False]),
    ("p_less", 1, "p_less()", [0, False]),
    ("mirostat mirostat_mode", 2, "mirostat()", [0, False]),
    ("adaptive_target", 0.5, "adaptive_p(0.5)", [0, -1]),
]


@pytest.mark.parametrize(("aliases", "value", "text", "off_values"), ALIASES + MORE_ALIASES)
def test_every_alias_and_off_value(aliases, value, text, off_values):
    for key in aliases.split():
        for settings in ({key: value}, {key.upper(): f" {value} "}, {key: float(value)}):
            assert parse(settings) == parse(json.dumps(settings)) == parse(text)
        for off in [*off_values, *map(str, off_values), None]:
            assert parse({key: off}) == Chain()
    assert parse(dict.fromkeys(aliases.split(), value)) == parse(text)


EVERYTHING = {aliases.split()[0]: value for aliases, value, _, _ in reversed(ALIASES)}
EDITS = (
    "repetition_penalty(1.1) | frequency_penalty(-0.5) | presence_penalty(0.5) | dry(0.8)"
    " | no_repeat_ngram(3)"
)
CHAINS = [
    ({}, ""),
    (
        EVERYTHING,
        f"{EDITS} | top_k(40) | tail_free(0.9) | typical(0.9) | top_p(0) | min_p(0.05) | xtc(0.5)"
        " | temperature(0.7) | quadratic_smoothing(0.3)",
    ),
    (
        {"p_less": True, "top_h": 0.4, "eta_cutoff": 0.2, "epsilon_cutoff": 0.1, "top_a": 0.3}
        | {"min_p": 0.1, "top_k": 9, "nsigma": 1, "min_tokens": 2, "temperature": 2}
        | {"mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 0.2, "logit_bias": {1: 1, 2: False}},
        "logit_bias({1: 1}) | ban([[2]]) | min_length(2) | top_n_sigma(1) | top_k(9) | min_p(0.1)"
        " | top_a(0.3) | epsilon(0.1) | eta(0.2) | top_h(0.4) | p_less() | temperature(2)"
        " | mirostat(3, 0.2)",
    ),
    ({"adaptive_target": 0.4, "adaptive_decay": 0.5}, "adaptive_p(0.4, 0.5)"),
    ({"temp": 1, "rep_pen": 1, "eta_cutoff": 3}, "eta(0.0003)"),  # SillyTavern's units
    # Biases.
    ({"logit_bias": {"15": -100, 7: "2", "cat": 1}}, 'logit_bias({7: 2, 15: -100, "cat": 1})'),
    ({"logit_bias": '{"15": 1, "16": null}'}, "logit_bias({15: 1})"),
    ({"logit_bias": [[15, 1], ["15", 2], [15.0, 1]]}, 'logit_bias({15: 2, "15": 2})'),
    ({"logit_bias": [[1, False], ["a", "false"], [2, -np.inf]]}, 'ban([[1], "a", [2]])'),
    (
        {"logit_bias": [{"id": "x", "text": t, "value": -2} for t in ("[1, 2]", "{a}", "b", "")]},
        'logit_bias({1: -2, 2: -2, "a": -2, " b": -2})',
    ),
    ({"logit_bias": {}, "bad_words": [], "banned_tokens": "", "custom_token_bans": "[]"}, ""),
    # Bans.
    (
        {"suppress_tokens": [5, 4], "custom_token_bans": "3, 4,", "banned_strings": ["b", ""]}
        | {"bad_words_ids": [[1, 2]], "bad_words": '["a"]'},
        'ban(["a", [1, 2], [3], [4], [5]]) | ban_text(["b"])',
    ),
    (
        {"banned_tokens": '[1, 2]\r\n" a"\n\nb, c\n[OOC]'},
        'ban([[1], [2], "b, c", "[OOC]"]) | ban_text([" a"])',
    ),
    ({"banned_tokens": '["a", 7]'}, 'ban([[7]]) | ban_text(["a"])'),
    ({"banned_tokens": '"a" \n\t" b"'}, 'ban_text(["a", " b"])'),
    ({"bad_words_ids": '[["1", 2.0]]'}, "ban([[1, 2]])"),
    ({"LOGIT_BIAS": [{"Text": "a", "VALUE": "2"}]}, 'logit_bias({" a": 2})'),
    ({"response_format": {"Type": "text"}, "grammar": "false", "logit_bias": "False"}, ""),
    ({"banned_tokens": ["a", 7], "custom_token_bans": 8}, 'ban([[7], [8]]) | ban_text(["a"])'),
    (
        {"banned_strings": ["a", [1, 2]], "banned_tokens": ["b", "a"]},
        'ban([[1, 2]]) | ban_text(["a", "b"])',
    ),
    ({"banned_strings": "a\nb", "do_sample": False}, 'ban_text(["a", "b"]) | temperature(0)'),
    (
        {"allowed_token_ids": [1, "2", 1], "bad_words": ["a"]},
        'allow([1, 2], end=False) | ban(["a"])',
    ),
    ({"allowed_token_ids": "[0]", "do_sample": False}, "allow([0], end=False) | temperature(0)"),
    ({"allowed_token_ids": [], "banned_strings": "[]", "banned_tokens": '""'}, ""),
    # Greedy.
    ({"do_sample": False, "mirostat": 2, "min_tokens": 1}, "min_length(1) | temperature(0)"),
    ({**EVERYTHING, "do_sample": False, "dynatemp_range": 1}, f"{EDITS} | temperature(0)"),
    ({"do_sample": "False"}, "temperature(0)"),
    ({"do_sample": 0}, "temperature(0)"),
    ({"do_sample": 1, "top_k": 2}, "top_k(2)"),
    ({"temp": -1, "top_k": 2}, "top_k(2) | temperature(0)"),
    # Windows.
    (
        {"rep_pen": 2, "freq_pen": 1, "presence_pen": 1, "dry_multiplier": 1, "repeat_last_n": 64},
        "repetition_penalty(2, window=64) | frequency_penalty(1, window=64)"
        " | presence_penalty(1, window=64) | dry(1)",
    ),
    ({"rep_pen": 2, "rep_pen_range": "8.0"}, "repetition_penalty(2, window=8)"),
    ({"rep_pen": 2, "repetition_penalty_range": 0, "repeat_last_n": -1}, "repetition_penalty(2)"),
    ({"dry_multiplier": 1, "dry_penalty_last_n": -1}, "dry(1)"),
    ({"dry_multiplier": 1, "dry_penalty_last_n": 0}, "dry(1)"),
    ({"dry_multiplier": 1, "dry_range": 9}, "dry(1, window=9)"),
    # Sub-arguments, which count only when their sampler is on.
    ({"dry_multiplier": 1, "dry_base": 2, "dry_allowed_length": 3.0}, "dry(1, 2, 3)"),
    ({"dry_base": 0, "smoothing_curve": 10, "rep_pen_range": "?", "dynatemp_exponent": 0}, ""),
    ({"smoothing_factor": 1, "smoothing_curve": 2}, "quadratic_smoothing(1, curve=2)"),
    ({"xtc_probability": 1, "xtc_threshold": 0.5}, "xtc(1, threshold=0.5)"),
    ({"xtc_probability": 1, "xtc_threshold": 0}, "xtc(1, threshold=0)"),
    ({"xtc_probability": 1, "xtc_threshold": 0.51}, ""),
    (
        {"min_keep": 3, "top_k": 9, "tfs": 0.5, "typical": 0.5, "top_p": 0.5, "min_p": 0.5},
        "top_k(9) | tail_free(0.5, 3) | typical(0.5, 3) | top_p(0.5, 3) | min_p(0.5, 3)",
    ),
    ({"min_keep": 2, "xtc_probability": 1}, "xtc(1, min_keep=2)"),
    ({"min_keep": 0, "min_p": 0.5}, "min_p(0.5)"),
    # Dynamic temperature.
    ({"dynatemp": "true", "min_temp": 0, "max_temp": 2, "temp": 3}, "dynamic_temperature(0, 2)"),
    ({"dynamic_temperature": True, "dynatemp_low": 0.5}, "dynamic_temperature(0.5, 1)"),
    ({"dynatemp": 1, "dynatemp_high": 2, "dynatemp_max": 5}, "dynamic_temperature(1, 2)"),
    ({"dynatemp": True, "temp": 3}, ""),
    ({"dynatemp": False, "min_temp": 0, "max_temp": 2, "temp": 3}, "temperature(3)"),
    ({"dynatemp_max": 2, "dynatemp_range": 9}, "dynamic_temperature(0, 2)"),
    ({"dynatemp_min": 1, "dynatemp_max": 2, "dynatemp_exponent": 3}, "dynamic_temperature(1,2,3)"),
    ({"dynatemp_min": 0, "dynatemp_max": 0, "dynatemp_range": 0, "temp": 2}, "temperature(2)"),
    ({"dynatemp_range": 0.2, "temp": 0.8}, "dynamic_temperature(0.6, 1)"),
    ({"dynatemp_range": 1.5, "dynatemp": False}, "dynamic_temperature(0, 2.5)"),
    # Chain text is the whole chain.
    ({"samplers": "temperature(2) | top_k(5)", "top_p": 0.5}, "temperature(2) | top_k(5)"),
    # Other keys.
    ({"prompt": "x", "max_new_tokens": 9, "ignore_eos_token": True, "pad_token_id": 0}, ""),
    ({"samplers": ["top_k"], "sampler_order": [6], "temperature_last": True, "seed": 1}, ""),
    ({"samplers": "edskypmxt", "dialect": "native", "dry_max_ngram": 12, "rep_pen_slope": 1}, ""),
    ({"mirostat": 0, "mirostat_tau": 5, "mirostat_eta": 0.1, "adaptive_decay": 0.9}, ""),
    ({"banned_tokens": "[1]", "send_banned_tokens": False}, ""),
    # Other types.
    ({"top_k": np.int64(3), "min_p": np.float32(0.5), "do_sample": np.True_}, "top_k(3)|min_p(.5)"),
    ('\ufeff {"top_k": 3, "Top_K": "3", "top_p": null}\r\n', "top_k(3)"),
]


@pytest.mark.parametrize(("settings", "text"), CHAINS)
def test_chain(settings, text):
    assert parse(settings) == parse(text)


BREAKERS = [
    ([], ()),
    ("", ()),
    ("[]", ()),
    (None, ("\n", ":", '"', "*")),
    (["\n", ":"], ("\n", ":")),
    (json.dumps(["\n", ":"]), ("\n", ":")),
    ('["\n", ":"]', ("\n", ":")),
    (r'"\n", ",", "\""', ("\n", ",", '"')),
    ("\n,:,,*", ("\n", ":", "*")),
    ("\n", ("\n",)),
    ("1,2", ("1", "2")),
    (["", "{{char}}", "{{user}}:", "{{", None, [], [1, 2.0]], ("{{", (1, 2))),
]


@pytest.mark.parametrize(("given", "breakers"), BREAKERS)
def test_breakers(given, breakers):
    settings = {"dry_multiplier": 0.8, "dry_sequence_breakers": given}
    assert parse(settings) == Chain(Dry(0.8, breakers=breakers))


@pytest.mark.parametrize("given", [[], "", ["\n", ":"], json.dumps(["\n", ":"]), 7, {"a": 1}])
def test_breakers_never_refuse_a_request_with_dry_off(given):
    """SillyTavern #3048."""
    assert parse({"dry_multiplier": 0, "dry_sequence_breakers": given}) == Chain()


REFUSED_WHEN_ON = [
    ("ban_eos_token use_default_badwordsids", "false", True),
    ("watermarking_config", {}, {"1": 2}),
    ("grammar grammar_string guided_regex", "", "0"),
    ("json_schema structured_outputs guided_json", {}, {"type": "object"}),
    ("response_format", {"type": "text"}, {"type": "json_object"}),
    ("num_beams guidance_scale", 1, 2),
    ("penalty_alpha skew rep_pen_decay", 0, 1),
    ("forced_bos_token_id forced_eos_token_id", None, 0),
    ("samplers", ["top_k"], ["top_k", "infill"]),
]


@pytest.mark.parametrize(("keys", "off", "on"), REFUSED_WHEN_ON)
def test_what_we_lack_is_silent_when_off_and_refused_when_on(keys, off, on):
    for key in keys.split():
        assert parse({key: off}) == Chain()
        with pytest.raises(SamplerError, match=f"^Setting '{key}' (is on|lists)"):
            parse({key: on})


@pytest.mark.parametrize(
    ("key", "off", "on", "text"),
    [
        ("sequence_bias", [], [[[1, 2], -3]], "phrase_bias([[[1, 2], -3]])"),
        ("sequence_bias", {}, {(1, 2): -3}, "phrase_bias([[[1, 2], -3]])"),
        ("exponential_decay_length_penalty", [], [5, 1.1], "length_decay(5, 1.1)"),
        ("encoder_repetition_penalty", 1, 2, 'repetition_penalty(0.5, scope="prompt")'),
        ("encoder_no_repeat_ngram_size", 0, 3, 'no_repeat_ngram(3, scope="prompt")'),
        ("begin_suppress_tokens", [], [220, 7], "when(position(stop=1), ban([[220], [7]]))"),
    ],
)
def test_the_task_settings_of_transformers(key, off, on, text):
    assert (parse({key: off}), parse({key: on})) == (Chain(), parse(text))
    assert parse({key: on, "do_sample": False}) == parse(f"{text} | temperature(0)")
    with pytest.raises(SamplerError, match=key):
        parse({key: [[]]})


def test_a_penalty_slope_warns_and_gives_the_plain_penalty():
    with pytest.warns(UserWarning, match="rep_pen_slope") as caught:
        assert parse({"rep_pen": 2, "rep_pen_slope": 0.7}) == parse("repetition_penalty(2)")
    assert caught[0].filename == __file__
    assert parse({"rep_pen": 1, "rep_pen_slope": 0.7}) == Chain()


def test_a_warning_points_at_the_caller_whatever_the_way_in():
    with pytest.warns(UserWarning, match="Left out 'adaptive_target'") as caught:
        samplers.Batch().add(0, {"mirostat": 2, "adaptive_target": 0.5})
    assert [warning.filename for warning in caught] == [__file__]


ERRORS = [
    ({"tfs": -0.1}, "'tfs'.*tail_free.*from 0 to 1; got -0.1"),
    ({"Min_P": 2}, "'Min_P'.*from 0 to 1"),
    ({"min_p": 2, "do_sample": False}, "'min_p'"),
    ({"rep_pen": 0}, "'rep_pen'.*above 0"),
    ({"top_k": 1.5}, "'top_k'.*an integer from 0"),
    ({"top_k": True}, "'top_k'.*an integer from 0"),
    ({"top_k": "1_0"}, "'top_k'"),
    ({"top_k": 10**5000}, "'top_k'"),
    ({"top_p": float("inf")}, "'top_p'.*from 0 to 1"),
    ('{"temp": NaN}', "'temp'.*at least 0"),
    ({"temp": "0,7"}, "'temp'.*decimal point"),
    ({"top_a": "0,7"}, "'top_a'.*decimal point"),
    ({"rep_pen": 2, "repeat_last_n": -2}, "'repeat_last_n'.*from 1"),
    ({"dry_multiplier": 1, "dry_base": 0.5}, "'dry_base'.*at least 1"),
    ({"dry_multiplier": 1, "dry_sequence_breakers": [7]}, "'dry_sequence_breakers'.*up to 256"),
    ({"dry_multiplier": 1, "dry_sequence_breakers": "x" * 65}, "'dry_sequence_breakers'.*64"),
    ({"smoothing_factor": 1, "smoothing_curve": 4}, "'smoothing_curve'.*from 1 to 3"),
    ({"min_p": 0.1, "min_keep": 2.5}, "'min_keep'.*an integer"),
    ({"dynatemp": True, "min_temp": 2}, "'min_temp'.*from 0 to high"),
    ({"do_sample": "maybe"}, "'do_sample'.*true or false"),
    ({"temp": 1, "temperature": 0.7}, "'temperature' and 'temp'.*disagree"),
    ({"top_k": 1, "TOP_K": 2}, "'top_k' and 'TOP_K'.*disagree"),
    ({"freq_pen": 1, "rep_pen_range": 0, "repeat_last_n": 5}, "'repeat_last_n' and 'rep_pen_r"),
    ({"temprature": 1}, "Unknown setting 'temprature'. Did you mean 'temperature'"),
    ({"grammar": "root ::= 'a'"}, "grammar rule"),
    ({"samplers": "min_q(0.1)"}, "Did you mean 'min_p'"),
    ({"samplers": '{"samplers": "top_k(1)"}'}, "Malformed"),
    ({"dialect": "natve"}, "Unknown dialect 'natve'. Did you mean 'native'"),
    ({"mirostat_mode": 1}, "'mirostat_mode' must be 0 .off. or 2"),
    ({"mirostat": 2, "mirostat_eta": 2}, "'mirostat_eta'.*from 0 to 1"),
    ({"eta_cutoff": 3}, "'eta_cutoff'.*below 1"),
    ({"logit_bias": {"1": True}}, "'logit_bias' must be a mapping"),
    ({"logit_bias": {"-1": 1}}, "'logit_bias'.*got -1"),
    ({"logit_bias": [1, 2]}, "'logit_bias' must be a mapping, or"),
    ({"bad_words_ids": [1, 2]}, "'bad_words_ids' must be a list of"),
    ({"bad_words_ids": ["1", "2"]}, "'bad_words_ids' must be a list of lists of token ids"),
    ({"bad_words_ids": "1,2"}, "'bad_words_ids' must be a list of lists of token ids"),
    ({"custom_token_bans": "1,x"}, "'custom_token_bans' must be a list of token ids"),
    ({"suppress_tokens": [-1]}, "'suppress_tokens'.*got .-1"),
    ('{"top_k": 1, "top_k": 2}', "'top_k' is given twice"),
    ('{"top_p": 0,9}', "'top_p' with a decimal point"),
    ({1: 2}, "must be a string"),
    ('{"top_k": 1,\n "top_p" 1}', "line 2"),
]


@pytest.mark.parametrize(("settings", "message"), ERRORS, ids=[message for _, message in ERRORS])
def test_error(settings, message):
    with pytest.raises(SamplerError, match=message):
        parse(settings, None)


@pytest.mark.parametrize("spec", [{}, "{}", "min_p(0.1)", MinP(0.1), None])
@pytest.mark.parametrize("dialect", ["other", "", ["native"]])
def test_an_unknown_dialect_is_refused_whatever_the_spec(spec, dialect):
    with pytest.raises(SamplerError, match="Unknown dialect"):
        parse(spec, dialect=dialect)


def test_large_input_is_refused_quickly_and_briefly():
    long, nested = "9" * 1_000_000, []
    for _ in range(100):
        nested = [nested] * 100
    breakers = [long, "[" * 200_000, "," * 200_000, [long] * 500, ["a"] * 1_000_000, nested]
    cases = [
        *({"dry_multiplier": 1, "dry_sequence_breakers": given} for given in breakers),
        *(
            {key: given}
            for key in ("top_k", "grammar", "bad_words", "logit_bias")
            for given in (long, nested)
        ),
        {"suppress_tokens": nested},
        {long: 1},
        {f"guided_{long}": long},
        {f"max_{i}": 1 for i in range(10_000)},
        '{"a":' * 10_000,
    ]
    start = time.process_time()
    for settings in cases:
        with pytest.raises(SamplerError) as refusal:
            parse(settings)
        assert len(str(refusal.value)) < 350
    assert time.process_time() - start < 2


@pytest.mark.usefixtures("recwarn")  # warnings are allowed here
def test_only_sampler_errors_escape():
    rng = random.Random(0)
    keys = sorted(NAMES) * 3 + [key for keys, _, _ in REFUSED_WHEN_ON for key in keys.split()]
    keys += ["sampler_order", "sampler_priority", "api_type", "preset", "prompt"] * 3
    plain = [0, 1, -1, 0.3, 0.9, 2, "0.5", True, None]
    odd = [
        *(1e308, -1e308, 5e-324, 10**5000, float("nan"), Fraction(10**400), 1j, False),
        *("", "(", "1,5", "\ud800", "[[1.5]]", "nan", "top_k(1)", b"1", object(), {1}),
        *([], [[]], [[-1]], ["\ud800"], [np.zeros(2)], {"type": np.zeros(2)}),
        *(np.zeros(2), np.float16(0.5), np.timedelta64(1, "s")),
    ]
    accepted = 0
    for _ in range(3000):
        settings = rng.choice([{}, {}, {**EVERYTHING, "dynatemp": rng.random() < 0.5}]) | {
            rng.choice([key, key.upper()]): rng.choice(rng.choice([plain, odd]))
            for key in rng.sample(keys, rng.randint(1, 3))
        }
        try:
            chain = parse(settings, rng.choice([None, "native"]))
        except SamplerError:
            continue
        assert parse(str(chain)) == chain
        accepted += 1
    assert accepted > 500


def test_importing_the_library_leaves_the_tables_unloaded():
    check = "import sys, samplers; assert 'samplers.settings' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_manual_lists_every_key():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert [name for name in sorted(NAMES) if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("settings", "warning", "chain"),
    [
        ({"preset": {"top_k": 4}, "temperature": 0.5}, "'temperature': only what", "top_k(4)"),
        ({"bad_words": ["{{char}} smiles"]}, "macros", 'ban(["{{char}} smiles"])'),
        (
            {"dry_multiplier": 1, "dry_sequence_breakers": "['a','b']"},
            "valid JSON",
            """dry(1, breakers=["['a'", "'b']"])""",
        ),
    ],
)
def test_what_was_probably_not_meant_draws_a_warning(settings, warning, chain):
    with pytest.warns(UserWarning, match=warning):
        assert str(parse(settings)) == chain


def test_an_openai_body_may_add_a_sampler_that_vllm_lacks():
    body = {"messages": [], "parallel_tool_calls": True, "store": False, "dry_multiplier": 0.8}
    assert str(samplers.parse(body)) == "dry(0.8)"


def test_a_dialect_beside_a_preset_is_used():
    settings = {"dialect": "vllm", "preset": {"top_k": 4, "temperature": 2}}
    assert str(samplers.parse(settings)) == "temperature(2) | top_k(4)"
