"""Each tool's settings. Expected chains are worked out from the tool's rules, not from a run."""

import re
import warnings

import pytest

from samplers import SamplerError, parse
from samplers.settings.reader import read_settings

PENALTIES = {"repetition_penalty": 2, "frequency_penalty": 3, "presence_penalty": 4}
CUTS = {"top_k": 9, "top_p": 0.9, "min_p": 0.1, "temperature": 2}
DRY = {"dry_multiplier": 1}
ST = {"temp": 2, "rep_pen": 1}
APHRODITE_BACKWARDS = [13, 12, 4, 11, 10, 3, 2, 1, 0, 9, 5, 8, 6, 7]


def penalties(*names, window):
    calls = {
        "repetition": f"repetition_penalty(2, {window})",
        "frequency": f"frequency_penalty(3, {window}, 'all')",
        "presence": f"presence_penalty(4, {window}, 'all')",
    }
    return " | ".join(calls[name] for name in names)


# Settings, the chain, and the keys that a warning must name.
LLAMACPP = [
    (
        {**PENALTIES, **DRY, **CUTS, "top_n_sigma": 1, "typical_p": 0.8, "xtc_probability": 0.5},
        penalties("repetition", "frequency", "presence", window=64)
        + " | dry(1, window=64) | top_n_sigma(1) | top_k(9) | typical(0.8) | top_p(0.9)"
        " | min_p(0.1) | xtc(0.5) | temperature(2)",
        "",
    ),
    (
        {"repeat_penalty": 2, "repeat_last_n": -1, **DRY, "dry_penalty_last_n": -1},
        "repetition_penalty(2) | dry(1)",
        "",
    ),
    ({**PENALTIES, "repeat_last_n": 0}, "", " ".join(PENALTIES)),
    ({**DRY, "dry_penalty_last_n": 0}, "", "dry_multiplier"),
    (
        {**CUTS, "samplers": ["TEMP", "min-p", "tfs_z", "nucleus", "topk"]},
        "temperature(2) | min_p(0.1) | top_p(0.9) | top_k(9)",
        "",
    ),
    ({**CUTS, "samplers": "tk"}, "temperature(2) | top_k(9)", "top_p min_p"),
    ({"top_k": 9, "temp": 2, "samplers": "temperature;top_k"}, "temperature(2) | top_k(9)", ""),
    ({"top_k": 9, "samplers": ["top_k", "top_q"]}, "top_k(9)", "top_q samplers"),
    ({"top_k": 9, "samplers": []}, "", "top_k"),
    ({"typical_p": 0.5, "samplers": ["typical_p"]}, "", "typical_p"),
    ({"adaptive_target": 0.5}, "", "adaptive_target"),
    ({"adaptive_target": 0.5, "min_p": 0.1, "samplers": "am"}, "min_p(0.1) | adaptive_p(0.5)", ""),
    (
        {"mirostat": 2, "temp": 2, "dynatemp_range": 1, "top_k": 9, "logit_bias": [[1, False]]},
        "ban([[1]]) | temperature(2) | mirostat()",
        "dynatemp_range top_k",
    ),
    ({"temp": 2, "dynatemp_range": 0.5}, "dynamic_temperature(1.5, 2.5)", ""),
    (
        {"min_p": 0.1, "min_keep": 2, "do_sample": False, "min_tokens": 1},
        "min_p(0.1, 2)",
        "min_tokens do_sample",
    ),
    (
        {**ST, "adaptive_target": 0.5, "top_k": 9, "samplers": ["temperature"]},
        "top_k(9) | temperature(2) | adaptive_p(0.5)",
        "",
    ),
]
WEBUI = [
    (
        {**PENALTIES, **DRY, **CUTS, "top_n_sigma": 1, "no_repeat_ngram_size": 3, "dry_range": 5},
        penalties("repetition", "presence", "frequency", window=1024)
        + " | dry(1, window=1024) | top_n_sigma(1) | temperature(2) | top_k(9) | top_p(0.9)"
        " | min_p(0.1) | no_repeat_ngram(3)",
        "dry_range",
    ),
    ({**DRY, "repetition_penalty_range": 0}, "dry(1)", ""),
    ({"eta_cutoff": 3, "epsilon_cutoff": 1.1}, "epsilon(0.00011) | eta(0.0003)", ""),
    (
        {"xtc_probability": 1, "min_keep": 2},
        r"xtc(1, protect=['\n'], protect_end=True)",
        "min_keep xtc_probability",
    ),
    (
        {**CUTS, "sampler_priority": "min_p,\ntop_k, min_p"},
        "temperature(2) | top_p(0.9) | min_p(0.1) | top_k(9)",
        "",
    ),
    (
        {
            "temperature": 2,
            "dynamic_temperature": True,
            "dynatemp_high": 3,
            "smoothing_factor": 1,
            "top_k": 9,
            "temperature_last": True,
        },
        "top_k(9) | temperature(2) | dynamic_temperature(1, 3) | quadratic_smoothing(1)",
        "",
    ),
    ({"adaptive_target": 0.5, "xtc_probability": 1}, "adaptive_p(0.5)", "xtc_probability"),
    ({"mirostat_mode": 1}, "", ""),
    (
        {"do_sample": False, "mirostat": 2, "no_repeat_ngram_size": 3, **CUTS},
        "no_repeat_ngram(3) | temperature(0)",
        "",
    ),
    (
        {**ST, "dynatemp": True, "max_temp": 3, "nsigma": 1},
        "dynamic_temperature(1, 3) | top_n_sigma(1)",
        "",
    ),
    # Each missing name goes in at its default index, which pushes the two listed ones back.
    (
        {**ST, "top_k": 9, "min_p": 0.1, "sampler_priority": ["min_p", "temperature"]},
        "min_p(0.1) | top_k(9) | temperature(2)",
        "",
    ),
]
KOBOLDCPP = [
    (
        {**PENALTIES, **DRY, **CUTS, "nsigma": 1, "xtc_probability": 1, "adaptive_target": 0.5},
        "dry(1, window=320, breakers=[]) | "
        + penalties("repetition", "presence", window=320)
        + " | top_k(9) | top_p(0.9) | min_p(0.1) | temperature(2) | top_n_sigma(1)"
        " | xtc(1, 0.2) | adaptive_p(0.5)",
        "frequency_penalty",
    ),
    (
        {"rep_pen": 2, "rep_pen_range": 0, **DRY, "dry_penalty_last_n": 0},
        "dry(1, breakers=[]) | repetition_penalty(2, 1)",
        "",
    ),
    ({**CUTS, "sampler_order": ["5", 2.0]}, "temperature(2) | top_p(0.9) | min_p(0.1)", "top_k"),
    ({"top_k": 9, "sampler_order": []}, "top_k(9)", ""),
    (
        {"mirostat": 2, "temp": 2, "smoothing_factor": 1, "top_k": 9},
        "temperature(2) | quadratic_smoothing(1) | mirostat()",
        "top_k",
    ),
    ({"rep_pen": 2, "rep_pen_slope": 0.7}, "repetition_penalty(2, 320)", "rep_pen_slope"),
]
APHRODITE = [
    (
        {
            **PENALTIES,
            **DRY,
            **CUTS,
            "rep_pen_range": 5,
            "dry_range": 7,
            "nsigma": 1,
            "eta_cutoff": 0.2,
            "epsilon_cutoff": 0.1,
            "min_tokens": 2,
        },
        "min_length(2) | dry(1, window=7) | repetition_penalty(2) | frequency_penalty(3)"
        " | presence_penalty(4) | temperature(2) | top_n_sigma(1) | top_k(9) | top_p(0.9)"
        " | min_p(0.1) | eta(0.2) | epsilon(0.1)",
        "rep_pen_range",
    ),
    ({"temp": 2, "top_k": 9, "temperature_last": True}, "top_k(9) | temperature(2)", ""),
    (
        {**CUTS, **DRY, "temperature_last": True, "sampler_priority": APHRODITE_BACKWARDS},
        "min_p(0.1) | top_k(9) | top_p(0.9) | temperature(2) | dry(1)",
        "",
    ),
    ({"temp": 2, "dynatemp_max": 3, "mirostat": 2}, "dynamic_temperature(0, 3)", "mirostat"),
    (
        {
            **ST,
            "eta_cutoff": 3,
            "temperature_last": True,
            "samplers_priorities": ["dry"],
            "sampler_order": [6],
        },
        "eta(0.0003) | temperature(2)",
        "",
    ),
]
VLLM = [
    (
        {
            "messages": [],
            "model": "m",
            **PENALTIES,
            **CUTS,
            "logit_bias": {"7": -100},
            "bad_words": ["a"],
            "min_tokens": 2,
        },
        "logit_bias({7: -100}) | ban(['a']) | min_length(2) | repetition_penalty(2)"
        " | frequency_penalty(3) | presence_penalty(4) | temperature(2) | min_p(0.1) | top_k(9)"
        " | top_p(0.9)",
        "",
    ),
    (
        {"temp": 2, "dynatemp_range": 1, **DRY, "top_k": -1},
        "temperature(2)",
        "dry_multiplier dynatemp_range",
    ),
    ({"temprature": 2, "colour": "red"}, "", "temprature temperature colour"),
]
TRANSFORMERS = [
    (
        {
            "do_sample": True,
            **CUTS,
            "top_h": 0.4,
            "eta_cutoff": 3e-4,
            "min_length": 0,
            "min_new_tokens": 2,
            "suppress_tokens": [1],
        },
        "ban([[1]]) | min_length(2) | temperature(2) | top_h(0.4) | top_k(9) | top_p(0.9)"
        " | min_p(0.1) | eta(0.0003)",
        "",
    ),
    (
        {"repetition_penalty": 2, "top_k": 9},
        "repetition_penalty(2) | temperature(0)",
        "top_k do_sample",
    ),
    ({"do_sample": False, "top_k": 9}, "temperature(0)", ""),
    ({"temperature": 0}, "temperature(0)", ""),
]
TABLES = {
    "llamacpp": LLAMACPP,
    "webui": WEBUI,
    "koboldcpp": KOBOLDCPP,
    "aphrodite": APHRODITE,
    "vllm": VLLM,
    "transformers": TRANSFORMERS,
}


@pytest.mark.parametrize(
    ("dialect", "settings", "text", "named"),
    [(dialect, *row) for dialect, table in TABLES.items() for row in table],
)
def test_chain(dialect, settings, text, named):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert parse(settings, dialect) == parse(text)
    messages = " ".join(str(warning.message) for warning in caught)
    assert set(named.split()) <= set(re.findall(r"'(\w+)'", messages))
    assert bool(caught) == bool(named)
    assert len(caught) <= len(named.split())
    assert all(warning.filename == __file__ for warning in caught)


ERRORS = [
    ("aphrodite", {"sampler_order": [6, 0, 1, 3, 4, 2, 5]}, "'sampler_order'.*lacks dry"),
    ("koboldcpp", {"sampler_order": {"a": 1}}, "'sampler_order' must be a list"),
    ("koboldcpp", {"mirostat": 1}, "'mirostat'"),
    ("llamacpp", {"samplers": ["infill"]}, "infill"),
    ("transformers", {"min_length": 5}, "'min_length'.*counts the prompt"),
    ("transformers", {"num_beams": 4}, "'num_beams'"),
    ("vllm", {"response_format": {"type": "json_object"}}, "grammar rule"),
]


@pytest.mark.parametrize(("dialect", "settings", "message"), ERRORS)
def test_error(dialect, settings, message):
    with pytest.raises(SamplerError, match=message):
        parse(settings, dialect)


# Most rows also hold a sign of a later rule, which must lose.
DETECTED = [
    ({**ST, "dialect": "VLLM", "api_type": "ooba"}, "", "vllm"),
    ({"api_type": "ooba", "n_predict": 1}, "", "webui"),
    ({**ST, "api_type": "llamacpp"}, "", "llamacpp"),
    ({**ST, "api_type": "tabby", "transformers_version": "5"}, "", "webui"),
    ({**ST, "temp": None, "sampler_order": [6]}, "", "webui"),
    ({**ST, "typical": None, "sampler_order": [6]}, "", "koboldcpp"),
    ({"temp": 2, "rep_pen": None}, "", "native"),
    ({"preset": ST, "instruct": {}}, "", "webui"),
    ({"_from_model_config": True, "dry_range": 0}, "", "transformers"),
    ({"rep_pen": 1}, "my.generation_config.json", "transformers"),
    ({"dynatemp_min": 0, "rep_pen": 1}, "", "aphrodite"),
    ({"sampler_priority": APHRODITE_BACKWARDS}, "", "aphrodite"),
    ({**ST, "typical": 1, "samplers": []}, "", "koboldcpp"),
    ({"n_predict": 1, "temperature_last": True}, "a.yaml", "llamacpp"),
    ({"sampler_priority": ["top_k"], "do_sample": True}, "", "webui"),
    ({"do_sample": True}, "a.YML", "webui"),
    ({"do_sample": True, "prompt": ""}, "", "transformers"),
    ({"prompt": "", "top_k": 1, "dry_multiplier": 0}, "", "vllm"),
    ({"messages": [], "top_k": 1, "dry_multiplier": 1}, "", "native"),
    ({"top_k": 1, "n_predict": None}, "a.json", "native"),
]


@pytest.mark.parametrize(("settings", "file_name", "dialect"), DETECTED)
def test_detection(settings, file_name, dialect):
    assert read_settings(settings, file_name=file_name).dialect == dialect


def test_the_argument_beats_every_sign():
    assert parse({**ST, "top_k": 9, "dialect": "webui"}, "native") == parse(
        "top_k(9) | temperature(2)"
    )


def test_chain_text_under_samplers_is_the_whole_chain():
    assert parse({**ST, "samplers": "top_k(9)"}) == parse("top_k(9)")
