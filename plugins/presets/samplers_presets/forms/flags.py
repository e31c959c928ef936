"""Turns llama.cpp's flags into its server's keys, for both its command line and its .ini files."""

import difflib
import math
import re
from collections.abc import Sequence
from typing import Any

from samplers import SamplerError
from samplers.toolkit import quote
from samplers.toolkit.dialects import SETTING_NAMES, Flattened

# A flag that is one of our keys with - for _, such as --top-k, needs no entry.
_RENAMED = {
    "temp": "temperature",
    "typical": "typical_p",
    "top-nsigma": "top_n_sigma",
    "dynatemp-exp": "dynatemp_exponent",
    "mirostat-lr": "mirostat_eta",
    "mirostat-ent": "mirostat_tau",
    "dry-sequence-breaker": "dry_sequence_breakers",
    "samplers": "samplers",
    "sampler-seq": "samplers",
    "sampling-seq": "samplers",
    "ignore-eos": "ignore_eos",
    "cfg-scale": "guidance_scale",
    "l": "logit_bias",
}
_KEYS = {name.replace("_", "-"): name for name in SETTING_NAMES} | _RENAMED
_GRAMMARS = {"grammar", "grammar-file", "j", "json-schema", "jf", "json-schema-file"}
# These change what is drawn, but are about the model or the reply more than about the chain.
_NOT_APPLIED = {"reasoning-budget", "gpt-oss-20b-default", "gpt-oss-120b-default"}
SWITCHES = {"ignore-eos", "no-escape"}
_MOST_FLAGS = 1024
_NEAR = 0.75  # difflib's ratio for `tmep` and `temp`
_NEAR_BUT_REAL = {"draft-p-min", "main-gpu", "no-penalize-nl", "template"}
_BIAS = re.compile(r"([0-9]{1,10})([-+](?:inf|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?))")
_ESCAPE = re.compile(r"""\\([nrt'"\\]|x[0-7][0-9a-fA-F])""")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def name_of(flag: str) -> str:
    """Return a flag without its dashes. llama.cpp takes _ for - in a flag."""
    return flag.lstrip("-").replace("_", "-").lower()


def key_of(name: str) -> str:
    """Return the server's key for a flag, or the flag itself if it has none."""
    return _KEYS.get(name, name)


def is_sampling(name: str) -> bool:
    return name in _KEYS or name in _GRAMMARS


def flatten(flags: Sequence[tuple[str, str]]) -> Flattened:
    """Return the settings for pairs of a flag, as it was written, and its value."""
    if len(flags) > _MOST_FLAGS:
        raise SamplerError(f"There may be at most {_MOST_FLAGS} flags; got {len(flags)}.")
    settings: dict[str, Any] = {}
    warnings, ignored = [], []
    escapes = all(name_of(flag) != "no-escape" for flag, _ in flags)
    for flag, value in flags:
        name = name_of(flag)
        key = _KEYS.get(name)
        if name in _GRAMMARS:
            raise SamplerError(
                f"{quote(flag)} is not supported: constrained output takes a grammar rule in "
                "chain text (see `samplers list`). Remove the flag."
            )
        if key is None:
            ignored.append(flag)
            warnings += _doubts(flag, value)
        elif key == "logit_bias":
            _add_bias(settings.setdefault(key, {}), flag, value)
        elif name == "dry-sequence-breaker":
            breaker = _ESCAPE.sub(_unescaped, value) if escapes else value
            settings[key] = [] if value == "none" else [*_listed(settings.get(key)), breaker]
        else:
            read = value.split(";") if name == "samplers" else value
            if key == "samplers" and name != "samplers" and not value.isalpha():
                raise SamplerError(f"{quote(flag)} takes letters, as in kpt; got {quote(value)}.")
            if settings.get(key, read) != read:
                warnings.append(f"{quote(flag)} is given again: only {quote(value)} counts.")
            settings[key] = read
    if not settings:
        warnings.append("Found no sampling flag of llama.cpp, so every sampler is off.")
    return Flattened({**settings, "dialect": "llamacpp"}, warnings, ignored)


def _doubts(flag: str, value: str) -> list[str]:
    """Warn of a flag that is left out although it may be about sampling."""
    name = name_of(flag)
    if name in _NOT_APPLIED and value != "-1":
        return [f"{quote(flag)} is not supported, and is left out."]
    if len(name) < 4 or name in _NEAR_BUT_REAL:
        return []
    near = difflib.get_close_matches(name[:40], _KEYS, n=1, cutoff=_NEAR)
    return [f"Left out the unknown flag {quote(flag)}. Did you mean {one!r}?" for one in near]


def _listed(breakers: str | list[str] | None) -> list[str]:
    return [breakers] if isinstance(breakers, str) else breakers or []


def _add_bias(biases: dict[int, float], flag: str, value: str) -> None:
    """Add a bias to those so far. llama.cpp applies each, so two on one token add up."""
    match = _BIAS.fullmatch(value.lower())
    if not match or float(match[2]) == math.inf:
        raise SamplerError(
            f"{quote(flag)} takes a token id, a sign and a bias, as in 15043+1 or 2-inf; "
            f"got {quote(value)}."
        )
    biases[int(match[1])] = biases.get(int(match[1]), 0) + float(match[2])


def _unescaped(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if code.startswith("x") else _CONTROLS.get(code, code)
