"""Flat settings. An input is a byte for the way in, a byte for the dialect, and then the text."""

import decimal
import fractions
import json
import tempfile
import types
from pathlib import Path

import numpy as np
import yaml

from fuzz import values
from fuzz.promises import chain_or_refusal
from samplers import load, parse
from samplers.settings.dialects import all_dialects
from samplers.settings.table import NAMES
from samplers.toolkit.serving import NEUTRAL, Intake

_DIALECTS = [None, *all_dialects()]
_ORDERS = [dialect.order for dialect in all_dialects().values()]
_KEYS = [
    *sorted(NAMES),
    *["samplers", "sampler_priority", "sampler_order", "samplers_priorities", "temperature_last"],
    *["dialect", "api_type", "preset", "messages", "n_predict", "num_beams", "response_format"],
    *["grammar", "guided_json", "skew", "ban_eos_token", "eos_token_id", "transformers_version"],
]
_MEANINGFUL = [
    *_DIALECTS[1:],
    *sorted({slot for order in _ORDERS for slot in order.default.split()}),
    *["ooba", "infill", "edskypmxt", "top_k;temperature", "min_p(0.1)", "calm", "creative"],
]
WORDS = [
    *(f'"{key}": ' for key in _KEYS),
    *_MEANINGFUL,
    *["null", "false", "-Infinity", "NaN", "1e308", r"\ud800", "\ufeff", "0,9", "-.inf"],
    *["&a ", "*a", "<<: ", "!!str ", "!!int ", "!!binary ", "---\n", "? ", "|\n ", "%YAML 1.1\n"],
]

# fmt: off
_SETTINGS = [
    {"temperature": 0.7, "top_k": 40, "top_p": "0.9", "min_p": 0.05, "min_keep": 2, "tfs": 0.9,
     "typical_p": 0.9, "top_a": 0.1, "top_h": 0.5, "p_less": True, "epsilon_cutoff": 3e-4},
    {"logit_bias": {"15": -2, "16": False, "cat": 1}, "bad_words": ["a"], "min_tokens": 3,
     "bad_words_ids": [[1, 2]], "custom_token_bans": "1,2", "banned_tokens": '"a"\n[15]\nb'},
    {"samplers": ["penalties", "dry", "temperature"], "repeat_penalty": 1.1, "repeat_last_n": -1,
     "dry_multiplier": 0.8, "dry_sequence_breakers": ["\n", [1]], "dynatemp_range": 0.2},
    {"preset": {"temp": 1.2, "rep_pen": 1.1, "rep_pen_slope": 0.5, "samplers": ["top_k"],
                "logit_bias": [{"text": "cat", "value": 1}], "dynatemp": True, "max_temp": 2}},
    {"sampler_order": [6, 0, 5], "rep_pen": 1.1, "mirostat": 2, "mirostat_tau": 4, "typical": 1},
    {"sampler_priority": "temperature\ntop_k", "temperature_last": True, "xtc_probability": 0.5,
     "smoothing_factor": 0.3, "adaptive_target": 0.4, "dynatemp_min": 0.5, "dynatemp_max": 2},
    {"do_sample": False, "no_repeat_ngram_size": 3, "response_format": {"type": "text"}},
    {"samplers": "dry(0.8) | top_k(5)", "logit_bias": [[1, 2]], "temperature": 0},
]
# fmt: on
_YAML = """\
preset: &base
  top_k: !!int "4"  # a comment
  bad_words: [a, 'b']
extensions:
  <<: *base
  text: |
    lines
"""
_INTAKE = Intake("min_p top_k top_p", {"calm": {"temp": 0.5}, "creative": "xtc(0.5)"}, "calm")


def _as_text(body, dialect):
    chain_or_refusal(lambda: parse(body.decode(errors="surrogateescape"), dialect))


def _as_mapping(body, dialect):
    if (settings := _decoded(body)) is not None:
        chain_or_refusal(lambda: parse(settings, dialect))


def _as_objects(body, dialect):
    if (settings := _decoded(body)) is not None:
        objects = {key: _as_object(value, len(body)) for key, value in settings.items()}
        chain_or_refusal(lambda: parse(objects, dialect))


def _as_request(body, dialect):
    if (settings := _decoded(body)) is not None:
        fields = {key: settings.pop(key) for key in NEUTRAL if key in settings}
        model_fields = {"top_k": 20, "temperature": 0.6} if dialect else None
        chain_or_refusal(
            lambda: _INTAKE.chain_for(settings, fields, model_fields), may_be_none=True
        )


def _as_file(name):
    def read(body, dialect):
        with tempfile.NamedTemporaryFile(suffix=name) as file:
            Path(file.name).write_bytes(body)
            chain_or_refusal(lambda: load(file.name, dialect))

    return read


_AS_YAML = _as_file(".yaml")
_WAYS = [
    *[_as_text, _as_mapping, _as_objects, _as_request, _AS_YAML],
    *[_as_file(".json"), _as_file("generation_config.json"), _as_file(".txt")],
]


def seeds():
    for number, settings in enumerate(_SETTINGS):
        for way in range(len(_WAYS)):
            yield bytes([way, 0]) + json.dumps(settings).encode()
        yield bytes([_WAYS.index(_AS_YAML), number]) + yaml.safe_dump(settings).encode()
    for body in _YAML.encode(), _YAML.encode("utf-16"), b"top_k(1)":
        yield bytes([_WAYS.index(_AS_YAML), 0]) + body


def check(data):
    if len(data) >= 2:
        _WAYS[data[0] % len(_WAYS)](data[2:], _DIALECTS[data[1] % len(_DIALECTS)])


def mutate(data, dice):
    """None for what is not JSON, which is left to changes of bytes."""
    if (settings := _decoded(data[2:])) is None:
        return None
    head, move = data[:2], dice.random()
    if move < 0.15:
        head = dice.randbytes(2)
    elif move < 0.25:
        settings |= dice.choice(_SETTINGS)
    elif move < 0.6 or not settings:
        settings[dice.choice(_KEYS)] = values.value(dice, _MEANINGFUL)
    else:
        key = dice.choice(list(settings))
        settings[key] = values.changed(settings[key], dice, _MEANINGFUL)
        if move > 0.95:  # as from a server that passes on only strings
            settings[key] = json.dumps(settings[key])
    return head + json.dumps(settings).encode()


def _decoded(body):
    try:
        settings = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return settings if isinstance(settings, dict) else None


def _as_object(value, choice, depth=0):
    """What a script may pass in place of a JSON value."""
    if isinstance(value, dict) and depth < 8:
        pairs = {
            int(key) if key.isdecimal() else key: _as_object(item, choice // 2, depth + 1)
            for key, item in value.items()
        }
        return types.MappingProxyType(pairs)
    if isinstance(value, list) and depth < 8:
        items = [_as_object(item, choice // 2, depth + 1) for item in value]
        return [tuple(items), items, np.arange(len(items)), range(len(items))][choice % 4]
    if isinstance(value, str):
        return [value, value, np.str_(value), value.encode(errors="replace")][choice % 4]
    if isinstance(value, int | float) and abs(value) < 2**62:
        kinds = [np.float32, np.int64, np.array, decimal.Decimal, fractions.Fraction, complex]
        return np.bool_(value) if isinstance(value, bool) else kinds[choice % len(kinds)](value)
    return value
