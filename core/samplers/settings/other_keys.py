"""The keys that give no sampler: ignored, refused when they are on, or unknown."""

import difflib
from collections.abc import Mapping

from samplers.errors import SamplerError, quote, suggestion
from samplers.settings.detection import REQUEST_KEYS
from samplers.settings.dialects import NATIVE, Dialect
from samplers.settings.lookup import Given, Key, Settings, read_entry
from samplers.settings.nesting import CONTAINERS
from samplers.settings.table import NAMES
from samplers.settings.values import flag, lower_keys, non_empty, number_or_flag, off_at, off_up_to

# A name that starts or ends with * stands for any start or end.
_NOT_ABOUT_SAMPLING = """
    prompt messages model name n best_of seed sampler_seed stream stream_options streaming
    stop stop_sequence stopping_strings stop_token_ids ignore_eos* max_* n_predict genamt
    truncation_length logprobs top_logprobs n_probs cache_prompt use_cache add_bos_token
    skip_special_tokens spaces_between_special_tokens* include_reasoning speculative_ngram
    tools tool_choice user memory extensions api_server json_schema_allow_empty rep_pen_size
    length_penalty early_stopping negative_prompt transformers_version _from_model_config *_token_id
    parallel_tool_calls functions function_call reasoning_effort metadata store service_tier echo
    suffix priority request_id cache_salt chat_template* add_generation_prompt add_special_tokens
    continue_final_message include_stop_str_in_output prompt_logprobs truncate_prompt_tokens
    num_return_sequences timings_per_token return_tokens return_progress post_sampling_probs n_keep
    n_discard n_cmpl n_cache_reuse id_slot t_max_predict_ms response_fields reasoning_format verbose
    backend_sampling
"""
_ORDER_KEYS = "samplers sampler_priority sampler_order samplers_priorities temperature_last"
_DRY_SEARCH_LIMITS = "dry_max_* dry_early_exit_match_len"  # ours is linear without them
_IGNORED = " ".join([_NOT_ABOUT_SAMPLING, _ORDER_KEYS, _DRY_SEARCH_LIMITS, "api_type"])


def _asks_for_structure(value: object) -> bool | None:
    kind = lower_keys(value).get("type", value) if isinstance(value, Mapping) else value
    return None if isinstance(kind, str) and kind == "text" else non_empty(kind)


_MOST_HINTS = 20
_ZERO_IS_OFF = off_at(0, read=number_or_flag)
_NO_SETTING = "flat settings cannot express it"
_GRAMMAR = "constrained output takes a grammar rule in chain text (see `samplers list`)"

# Here each name stands alone: they share a way of being off, and need not agree.
_REFUSED = {
    Key("num_beams", off_up_to(1)): _NO_SETTING,
    Key("penalty_alpha skew rep_pen_decay", _ZERO_IS_OFF): _NO_SETTING,
    Key("guidance_scale", off_at(1)): _NO_SETTING,
    Key("ban_eos_token use_default_badwordsids", off_at(False, read=flag)): _NO_SETTING,
    Key("forced_bos_token_id forced_eos_token_id", non_empty): _NO_SETTING,
    Key("watermarking_config", non_empty): _NO_SETTING,
    Key(
        "grammar grammar_string json_schema regex_pattern guided_* structured_outputs", non_empty
    ): _GRAMMAR,
    Key("response_format", _asks_for_structure): _GRAMMAR,
}


def sort_other_keys(settings: Settings, dialect: Dialect) -> tuple[list[str], list[str]]:
    """Return the ignored keys, and the unknown ones among them, worded for a warning.

    A key that would change the sampling in a way that a chain cannot is refused.
    """
    order = dialect.order
    read = {*NAMES, "dialect", *f"{order.keys} {dialect.end_bans} {CONTAINERS}".split()}
    read -= {*dialect.ignores.split(), *dialect.refuses}
    with_caveat = " ".join(dialect.caveats).split()
    known = " ".join([_IGNORED, dialect.other_keys, *with_caveat])
    read |= {"temperature_last"} if order.temperature_last else set()
    refused = {Key(name, _ZERO_IS_OFF): why for name, why in dialect.refuses.items()} | _REFUSED
    ignored, unknown = [], []
    for name, entry in settings.named():
        if name == "samplers" and _lists_infill(entry.value):
            raise SamplerError(f"Setting {quote(entry.key)} lists 'infill', but {_NO_SETTING}.")
        if name in read or (
            name not in with_caveat and _is_refusable_but_off(name, entry, refused)
        ):
            continue
        ignored.append(entry.key)
        if name not in NAMES and not _is_among(name, known):
            unknown.append(entry)
    # A whole save has hundreds of keys, and more in each release.
    if settings.written.intersection(dialect.whole_save.split()):
        unknown = [entry for entry in unknown if _is_nearly_a_setting(entry.name)]
    # Every server has keys of its own, so in a request an unknown one need not be a mistake.
    if unknown and dialect.name == NATIVE.name and not settings.has(f"{REQUEST_KEYS} {CONTAINERS}"):
        raise SamplerError(f"Unknown setting {_with_hint(unknown[0])}")
    # Looking for the nearest name is slow, and a request may hold a thousand keys.
    worded = [_with_hint(entry) for entry in unknown[:_MOST_HINTS]]
    return ignored, worded + [f"{quote(entry.key)}." for entry in unknown[_MOST_HINTS:]]


def _is_nearly_a_setting(name: str) -> bool:
    return len(name) < 64 and bool(difflib.get_close_matches(name, NAMES, n=1, cutoff=0.85))


def _is_refusable_but_off(name: str, entry: Given, refused: Mapping[Key, str]) -> bool:
    for key, reason in refused.items():
        if _is_among(name, key.aliases):
            if read_entry(entry, key.read).value is None:
                return True
            raise SamplerError(
                f"Setting {quote(entry.key)} is on ({quote(entry.value)}), but {reason}. "
                "Switch it off or remove it."
            )
    return False


def _with_hint(entry: Given) -> str:
    others = " ".join(["dialect", _IGNORED, *(key.aliases for key in _REFUSED)]).split()
    known = [*NAMES, *(other for other in others if "*" not in other)]
    return f"{quote(entry.key)}.{suggestion(entry.name, known)}"


def _is_among(name: str, patterns: str) -> bool:
    return any(
        name == pattern
        or (pattern[-1] == "*" and name.startswith(pattern[:-1]))
        or (pattern[0] == "*" and name.endswith(pattern[1:]))
        for pattern in patterns.split()
    )


def _lists_infill(order: object) -> bool:
    if isinstance(order, str):
        return "(" not in order and "infill" in order.lower()
    names = order if isinstance(order, list | tuple) else ()
    # Cut first, so that a list of long strings costs no more than one of names.
    return any(isinstance(name, str) and name[:7].lower() == "infill" for name in names)
