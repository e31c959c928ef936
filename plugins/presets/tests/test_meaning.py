"""Bodies, saves and guessed dialects. Expected chains are worked out from each tool's source."""

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import samplers
from samplers import SamplerError, parse
from samplers.settings.reader import read_settings
from samplers.toolkit.serving.folding import fold, server_dialect

ST = {"temp": 1, "rep_pen": 1}
CUTS = {"temperature": 0.3, "top_k": 20}
LLAMACPP, TABBY, WEBUI = ({"dialect": name} for name in ("llamacpp", "tabbyapi", "webui"))
CHAT = {"chat_completion_source": "custom", "temperature": 0.9, "openai_max_tokens": 300}
LITE = {
    "temperature": 0.5,
    "rep_pen": 1,
    "typ_s": 0.8,
    "tfs_s": 0.9,
    "miro_type": 0,
    "eos_ban_mode": 0,
    "tokenbans": "",
    "logitbiasdict": {},
    "custom_sampler_fields": {},
    "darkmode": True,
}
LITE_CHAIN = "tail_free(0.9) | typical(0.8) | temperature(0.5)"
SPARING_XTC = r"xtc(1, protect=['\n'], protect_end=True)"

# Settings, the dialect, the chain, and a part of each warning.
READINGS = [
    # Nested settings.
    ({"model": "m", "messages": [], "options": CUTS}, "ollama", "top_k(20) | temperature(0.3)"),
    ({"options": {"repeat_penalty": 2, "num_ctx": 9}}, "ollama", "repetition_penalty(2, 64)"),
    ({"options": {"mirostat": 1, "tfs_z": 0.9}}, "ollama", "", "'tfs_z'", "'mirostat'"),
    ({"prompt": "", "params": {"rep_pen": 1, "top_a": 0.2}}, "koboldcpp", "top_a(0.2)"),
    ({"messages": [], "top_p": 0.5, "extra_body": {"top_k": 4}}, "vllm", "top_k(4) | top_p(0.5)"),
    ({"extra_body": {"vllm_xargs": '{"top_a": 0.2}'}}, "native", "top_a(0.2)"),
    ({"temp": 2, "extra_body": {"temperature": 3}}, "native", "temperature(3)", "'temp' (2)"),
    ({"top_k": 2, "extra_body": {"top_k": 2}, "params": []}, "native", "top_k(2)"),
    # Kobold Lite.
    (
        {**ST, "preset": "Mine", "typical": 1, "min_p": 0.05, "adaptivep_target": 0.4},
        "koboldcpp",
        "min_p(0.05) | adaptive_p(0.4)",
    ),
    ({"gamestarted": True, "actions": [], "savedsettings": LITE}, "koboldcpp", LITE_CHAIN),
    (
        {**LITE, "tokenbans": "a b||$||c", "logitbiasdict": {"7": -2}, "eos_ban_mode": "2"},
        "koboldcpp",
        f"logit_bias({{7: -2}}) | ban_text(['a b', 'c']) | {LITE_CHAIN}",
        "'eos_ban_mode'",
    ),
    ({"typ_s": 1, "miro_type": 2, "miro_tau": 3}, "koboldcpp", "mirostat(3)"),
    # SillyTavern.
    (CHAT, "sillytavern_chat", "temperature(0.9)"),
    ({**CHAT, "top_k": 4}, "sillytavern_chat", "temperature(0.9) | top_k(4)", "some sources"),
    ({**CHAT, "top_pp": 0.5, "prompts": []}, "sillytavern_chat", "temperature(0.9)", "'top_pp'"),
    (
        {**CHAT, "custom_include_body": "min_p: 0.1", "bias_preset_selected": "Default (none)"},
        "sillytavern_chat",
        "temperature(0.9)",
        "'custom_include_body'",
    ),
    (
        {**ST, "temp": 0.7, "temperature_last": True, "adaptive_target": 0.5},
        "webui",
        "temperature(0.7) | adaptive_p(0.5)",
    ),
    (
        {**ST, "smoothing_factor": 0.25, "smoothing_curve": 4},
        "webui",
        "quadratic_smoothing(0.25, 3)",
        "'smoothing_curve' is out of range",
    ),
    ({**ST, "smoothing_factor": 0, "smoothing_curve": 4}, "webui", ""),
    ({**ST, "banned_tokens": "13,271"}, "webui", "ban(['13,271'])"),
    # TabbyAPI.
    (
        {**CUTS, "rep_pen": 2, "penalty_range": 9, "temperature_last": True, "xtc_probability": 1},
        "tabbyapi",
        f"repetition_penalty(2, 9) | top_k(20) | temperature(0.3) | {SPARING_XTC}",
    ),
    ({**TABBY, "adaptive_target": 1, "min_temp": 1, "ban_eos_token": False}, "tabbyapi", ""),
    ({**TABBY, "adaptive_target": 0.9}, "tabbyapi", "adaptive_p(0.9)"),
    ({**TABBY, "dry_multiplier": 1, "dry_base": 0}, "tabbyapi", "", "'dry_multiplier'"),
    ({**TABBY, "ban_eos_token": True, "max_temp": 2}, "tabbyapi", "", "'ban_eos", "'max_temp'"),
    # Ids as text.
    ({"banned_tokens": "13,271"}, "native", "ban([[13], [271]])"),
    ({**TABBY, "banned_tokens": ["13"]}, "tabbyapi", "ban([[13]])"),
    ({"banned_tokens": ["13"]}, "native", "ban_text(['13'])", "'custom_token_bans'"),
    # Values out of range.
    ({**LLAMACPP, "min_p": 2}, "llamacpp", "min_p(1)", "'min_p' is out of range"),
    ({**LLAMACPP, "dry_multiplier": 1, "dry_base": 0}, "llamacpp", "dry(1, window=64)", "1.75"),
    ({**LLAMACPP, "adaptive_target": 0}, "llamacpp", "", "on in llama.cpp"),
    ({**WEBUI, "top_a": 2}, "webui", "", "'top_a' is out of range"),
    ({**WEBUI, "xtc_probability": 1}, "webui", SPARING_XTC, "drops nothing at such a step"),
    # Guesses.
    (
        {"messages": [], "temperature": 0.7, "dry_multiplier": 0.8, "timings_per_token": True},
        "llamacpp",
        "dry(0.8, window=64) | temperature(0.7)",
    ),
    ({"messages": [], "top_a": 0.2, "colour": 1}, "native", "top_a(0.2)", "'colour'"),
    (
        {"repetition_penalty": 1.1, "repetition_penalty_range": 512, "dry_range": 0},
        "webui",
        "repetition_penalty(1.1, window=512)",
        "also fit aphrodite, which would sample differently. Name the tool with --dialect",
    ),
    ({"top_k": 4, "repetition_penalty_range": 512, "dry_range": 0}, "aphrodite", "top_k(4)"),
    ({"prompt": "", "rep_pen": 2}, "koboldcpp", "repetition_penalty(2, 320)", "fit tabbyapi"),
    ({"rep_pen": 1, "min_p": 0.1, "min_keep": 2}, "koboldcpp", "min_p(0.1)", "--dialect"),
    ({"rep_pen": 1, "min_keep": 2}, "koboldcpp", ""),
    (
        {**ST, "dry_multiplier": 1, "dry_penalty_last_n": 9},
        "webui",
        "dry(1, window=1024)",
        "'dry_penalty_last_n': on, but ignored",
    ),
    (
        {**CUTS, "_from_model_config": True, "do_sample": True, "temperature_last": True},
        "transformers",
        "temperature(0.3) | top_k(20)",
        "'temperature_last'",
    ),
]


@pytest.mark.parametrize("row", READINGS)
def test_reading(row):
    settings, dialect, text, *parts = row
    reading = read_settings(settings)
    assert (reading.dialect, reading.chain) == (dialect, parse(text))
    assert len(reading.warnings) == len(parts)
    for part, warning in zip(parts, reading.warnings, strict=True):
        assert part in warning


def test_parse_and_load_warn_of_an_ignored_key(tmp_path):
    path = tmp_path / "mine.json"
    path.write_text('{"rep_pen": 1, "top_p": 0.5, "min_keep": 2}')
    for read, source in ((samplers.load, path), (parse, path.read_text())):
        with pytest.warns(UserWarning, match="'min_keep'.*--dialect"):
            read(source)


def test_a_body_that_holds_itself_is_refused():
    body = {}
    body["options"] = body
    with pytest.raises(SamplerError, match="nested more than 4 deep"):
        parse(body)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": 3}, "'options' must be a mapping"),
        ({"options": {}, "format": "json"}, "'format' is on.*grammar rule"),
        ({"typ_s": 0.5, "typical": 0.6}, "'typ_s'.*disagree"),
        ({**TABBY, "cfg_scale": 2}, "'cfg_scale' is on"),
        ({**TABBY, "banned_tokens": ["cat"]}, "'banned_tokens' must be a list of token ids"),
    ],
)
def test_error(settings, message):
    with pytest.raises(SamplerError, match=message):
        parse(settings)


def test_a_false_bias_in_llamacpp_bans_each_token_of_its_text():
    rust = Tokenizer(models.WordLevel({"?": 0, "red": 1, "apple": 2, "pear": 3, "fig": 4}, "?"))
    rust.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=rust)
    chain = parse({"n_predict": 9, "logit_bias": [["red apple", False], [4, False]]})
    logits = np.array([[-90, 50, 0, 9, 0]], np.float32)
    result = samplers.apply(logits, chain, tokenizer=tokenizer)
    assert result.tolist() == [[-90, -np.inf, -np.inf, 9, -np.inf]]


@pytest.mark.parametrize(("tool", "key"), [(LLAMACPP, "ignore_eos"), (WEBUI, "ban_eos_token")])
@pytest.mark.parametrize(("on", "logit"), [(True, -np.inf), (False, 0)])
def test_a_switch_bans_the_end_token(tool, key, on, logit):
    result = samplers.apply(np.zeros((1, 3), np.float32), {**tool, key: on}, end_tokens=[2])
    assert result.tolist() == [[0, 0, logit]]


@pytest.mark.parametrize(
    ("settings", "defaults"),
    [
        ({**LLAMACPP, "temp": 1, "top_k": 0}, ["top_p=0.95", "min_p=0.05"]),
        ({**LLAMACPP, "mirostat": 2}, ["temperature=0.8"]),
        ({"options": CUTS}, ["repeat_penalty=1.1", "top_p=0.9"]),
        ({"do_sample": True}, ["top_k=50"]),
        ({"do_sample": False}, []),
    ],
)
def test_the_defaults_that_the_tool_would_have_added(settings, defaults):
    assert read_settings(settings).omitted_defaults == defaults


@pytest.mark.parametrize("api_type", ["ollama", "tabby", "TabbyAPI"])
def test_a_server_runs_samplers_that_the_clients_api_lacks(api_type):
    request = {"api_type": api_type, "dry_multiplier": 1, **CUTS}
    chain = fold(server_dialect("top_k top_p min_p"), request)
    assert chain == parse("dry(1) | temperature(0.3) | top_k(20)")
