"""Reads LM Studio's presets: the list of fields of version 0.3 on, and the older sections."""

from collections.abc import Iterator, Mapping
from typing import Any

from samplers import SamplerError
from samplers.toolkit import quote, unique_mapping
from samplers.toolkit.dialects import SETTING_NAMES, Flattened

_PREFIX = "llm.prediction."
_KEYS = {
    "temperature": "temperature",
    "topKSampling": "top_k",
    "topPSampling": "top_p",
    "minPSampling": "min_p",
    "repeatPenalty": "repeat_penalty",
    "llama.presencePenalty": "presence_penalty",
    "llama.frequencyPenalty": "frequency_penalty",
    "llama.xtcProbability": "xtc_probability",
    "llama.xtcThreshold": "xtc_threshold",
    "llama.tailFreeSampling": "tfs_z",
    "llama.locallyTypicalSampling": "typical_p",
}
# These are on when a preset says nothing, so an unticked box has to say that they are off.
_UNTICKED = {"topPSampling": 1, "minPSampling": 0, "repeatPenalty": 1}
_MIROSTAT = {"version": "mirostat", "learningRate": "mirostat_eta", "targetEntropy": "mirostat_tau"}
# A field whose name starts with one of these is ignored.
_NOT_ABOUT_SAMPLING = """
    systemPrompt promptTemplate contextOverflowPolicy contextPrefill maxPredictedTokens stopStrings
    tool seed logProbs reasoning.parsing speculativeDecoding. llama.cpuThreads
"""
_LEGACY_NOT_ABOUT_SAMPLING = """
    n_threads n_keep input_prefix input_suffix antiprompt lora_adapter lora_base memory_f16
    multiline_input pre_prompt pre_prompt_prefix pre_prompt_suffix penalize_nl
"""


def read(document: Mapping[Any, Any]) -> Flattened | None:
    operation = document.get("operation")
    if not isinstance(operation, Mapping) or "fields" not in operation:
        return None
    if not isinstance(fields := operation["fields"], list | tuple):
        raise SamplerError(f"LM Studio's 'fields' must be a list; got {quote(fields)}.")
    pairs, warnings, ignored = _beside(document), [], []
    for field in fields:
        if not isinstance(field, Mapping) or not isinstance(key := field.get("key"), str):
            raise SamplerError(f"A field of LM Studio needs a 'key'; got {quote(field)}.")
        name, value = key.strip().removeprefix(_PREFIX), _if_checked(key, field)
        value = _UNTICKED.get(name) if value is None else value
        if name.startswith((*_NOT_ABOUT_SAMPLING.split(), "llm.load.", "ext.")):
            ignored.append(key)
        elif value is not None:
            found = list(_settings(name, value))
            pairs += found
            if not found:
                warnings.append(f"Left out {quote(key)}, an unknown field of LM Studio.")
    return Flattened({"dialect": "lmstudio", **unique_mapping(pairs)}, warnings, ignored)


def read_legacy(document: Mapping[Any, Any]) -> Flattened | None:
    if not isinstance(section := document.get("inference_params"), Mapping):
        return None
    ignored = [key for key in section if key in _LEGACY_NOT_ABOUT_SAMPLING.split()]
    pairs = [pair for pair in section.items() if pair[0] not in ignored]
    warnings = []
    if section.get("penalize_nl") is False:
        warnings.append("'penalize_nl' is not applied: a line break is penalised like any token.")
    settings = unique_mapping([*_beside(document), *pairs])
    return Flattened({"dialect": "lmstudio", **settings}, warnings, ignored)


def _beside(document: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """Return the settings that someone added by hand at the top of a preset."""
    return [pair for pair in document.items() if pair[0] in SETTING_NAMES or pair[0] == "dialect"]


def _if_checked(key: str, field: Mapping[Any, Any]) -> Any:
    """Return a field's value, or None if its box is not ticked."""
    if "value" not in field:
        raise SamplerError(f"The field {quote(key)} of LM Studio needs a 'value'.")
    value = field["value"]
    if not isinstance(value, Mapping) or "checked" not in value:
        return value
    checked = value["checked"]
    if not isinstance(checked, bool) or (checked and "value" not in value):
        raise SamplerError(
            f"The field {quote(key)} needs 'checked', as true or false without quotes, and a "
            f"'value'; got {quote(value)}."
        )
    return value["value"] if checked else None


def _settings(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if name in _KEYS:
        yield _KEYS[name], value
    elif name == "structured":
        is_off = isinstance(value, Mapping) and value.get("type") == "none"
        yield "structured_outputs", None if is_off else value
    elif name == "llama.mirostatSampling" and isinstance(value, Mapping):
        yield from ((_MIROSTAT.get(part) or str(part), value[part]) for part in value)
    elif name == "llama.logitBias":
        yield "logit_bias", list(map(_bias, value)) if isinstance(value, list) else value


def _bias(pair: Any) -> Any:
    """Return a bias pair, with False for a ban, which LM Studio writes as "-inf"."""
    is_ban = isinstance(pair, list) and pair[1:] == ["-inf"]
    return [pair[0], False] if is_ban else pair
