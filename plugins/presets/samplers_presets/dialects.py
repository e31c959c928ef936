"""Describes how each tool reads flat settings. `Dialect` explains the fields."""

import dataclasses

from samplers.toolkit.dialects import Caveat, Dialect, Order, Range, Sign, Window

_PENALTIES = "repetition_penalty frequency_penalty presence_penalty"
_EITHER_TEMPERATURE = "temperature dynamic_temperature"
_WINDOW_KEYS = "repetition_penalty_range repeat_last_n rep_pen_range"
_COUNT_THE_PROMPT = {"frequency_penalty": {"scope": "all"}, "presence_penalty": {"scope": "all"}}
_BANS = "logit_bias allow ban ban_text"
_SHARE = Range(0, 1)
# Sliders go further, but there the formula would put the tokens in another order.
_CURVE = {"smoothing_curve": Range(1, 3)}

_LLAMACPP_ORDER = "penalties dry top_n_sigma top_k typ_p top_p min_p xtc temperature"
LLAMACPP = Dialect(
    "llamacpp",
    Order(
        _LLAMACPP_ORDER,
        slots={
            "penalties": _PENALTIES,
            "typ_p": "typical",
            "temperature": _EITHER_TEMPERATURE,
            "adaptive_p": "adaptive_p",
            # Old presets still list these two, and llama.cpp passes over them.
            "tfs_z": "",
            "typical_p": "",
        },
        before=f"{_BANS} ban_end sink_text drop_sunk",
        with_mirostat="temperature mirostat",
        keys="samplers",
        spellings={"nucleus": "top_p", "temp": "temperature", "typ": "typ_p"},
        letters=dict(zip("edskypmxta", [*_LLAMACPP_ORDER.split(), "adaptive_p"], strict=True)),
        may_be_empty=True,
        always_last="adaptive_p",
        sillytavern_default=f"{_LLAMACPP_ORDER} adaptive_p",
    ),
    signs=[
        Sign(6, keys="samplers repeat_penalty repeat_last_n n_predict"),
        Sign(7, keys="cache_prompt timings_per_token n_keep id_slot"),
    ],
    ignores="do_sample",
    penalty_window=Window(missing=64, zero=0),
    dry_window=Window(missing=64, zero=0),
    defaults=_COUNT_THE_PROMPT,
    ranges={
        "top_p": _SHARE,
        "min_p": Range(high=1),
        "xtc_probability": _SHARE,
        "xtc_threshold": Range(0),
        "adaptive_target": Range(high=1),
        "dry_base": Range(1, otherwise=1.75),
        "dry_allowed_length": Range(1),
    },
    caveats={"adaptive_target": Caveat("of 0 is off here, but on in llama.cpp", only=(0,))},
    fills_in={"top_k": 40, "top_p": 0.95, "min_p": 0.05, "temperature": 0.8},
    end_bans="ignore_eos ignore_eos_token",
    bans_each_token=True,
)

_WEBUI_PENALTIES = "repetition_penalty presence_penalty frequency_penalty dry"
_WEBUI_TEMPERATURES = "temperature dynamic_temperature quadratic_sampling"
_WEBUI_REST = (
    "top_k top_p typical_p epsilon_cutoff eta_cutoff tfs top_a min_p adaptive_p mirostat xtc "
    "encoder_repetition_penalty no_repeat_ngram"
)
WEBUI = Dialect(
    "webui",
    Order(
        f"{_WEBUI_PENALTIES} top_n_sigma {_WEBUI_TEMPERATURES} {_WEBUI_REST}",
        slots={
            "quadratic_sampling": "quadratic_smoothing",
            "typical_p": "typical",
            "epsilon_cutoff": "epsilon",
            "eta_cutoff": "eta",
            "tfs": "tail_free",
        },
        before=f"{_BANS} ban_end",
        keys="sampler_priority",
        unlisted="first",
        temperature_last=_WEBUI_TEMPERATURES,
        sillytavern_default=f"{_WEBUI_PENALTIES} {_WEBUI_TEMPERATURES} top_n_sigma {_WEBUI_REST}",
    ),
    signs=[
        Sign(2, sillytavern=True, certain=True),  # its default back end
        Sign(
            7,
            keys="sampler_priority temperature_last repetition_penalty_range dynamic_temperature",
            files=".yaml .yml",
        ),
    ],
    api_type="ooba",
    ignores="min_keep dry_penalty_last_n dry_range",
    penalty_window=Window(missing=1024),
    dry_window=None,
    defaults={**_COUNT_THE_PROMPT, "xtc": {"protect": ("\n",), "protect_end": True}},
    cutoff_unit=1e-4,
    mirostat_off=(0, 1),
    runs_both_temperatures=True,
    shares="do_sample",
    ranges={
        **_CURVE,
        "tfs": Range(0, otherwise=1),
        "top_a": Range(high=1, otherwise=0),
        "dry_multiplier": Range(0),
        "smoothing_factor": Range(0),
        "xtc_probability": _SHARE,
    },
    departures={
        "xtc": "spares a line break or an end token here, and drops the other top choices. "
        "text-generation-webui drops nothing at such a step"
    },
    end_bans="ban_eos_token",
)

_LITE_SAVE = "savedsettings typ_s"
KOBOLDCPP = Dialect(
    "koboldcpp",
    Order(
        "6 0 1 3 4 2 5",
        slots={
            "0": "top_k",
            "1": "top_a",
            "2": "top_p min_p",
            "3": "tail_free",
            "4": "typical",
            "5": f"{_EITHER_TEMPERATURE} quadratic_smoothing top_n_sigma",
            "6": "repetition_penalty presence_penalty",
        },
        before=f"{_BANS} dry",
        after="xtc adaptive_p",
        with_mirostat="repetition_penalty presence_penalty temperature quadratic_smoothing "
        "mirostat",
        keys="sampler_order",
    ),
    signs=[
        Sign(3, keys=_LITE_SAVE, certain=True),
        Sign(5, keys="sampler_order rep_pen rep_pen_range max_context_length adaptivep_target"),
    ],
    ignores="do_sample min_keep",
    penalty_window=Window(missing=320, zero=1, minus_one=1),
    dry_window=Window(missing=320),
    defaults={**_COUNT_THE_PROMPT, "dry": {"breakers": ()}, "xtc": {"threshold": 0.2}},
    aliases={  # Kobold Lite's
        "typ_s": "typical",
        "tfs_s": "tfs",
        "miro_type": "mirostat",
        "miro_tau": "mirostat_tau",
        "miro_eta": "mirostat_eta",
        "adaptivep_target": "adaptive_target",
        "adaptivep_decay": "adaptive_decay",
        "logitbiasdict": "logit_bias",
    },
    other_keys="preset description genkey quiet trim_stop",
    whole_save=_LITE_SAVE,
    ranges=_CURVE,
    caveats={"eos_ban_mode": Caveat("is not applied: the end token stays allowed", only=(2,))},
    fills_in={"top_k": 100, "top_p": 0.92, "temperature": 0.75},
)

_APHRODITE_NUMBERS = {  # in the default order
    "7": "dry",
    "6": "penalties",
    "8": "no_repeat_ngram",
    "5": "temperature",
    "9": "top_nsigma",
    "0": "top_p_top_k",
    "1": "top_a",
    "2": "min_p",
    "3": "tfs",
    "10": "eta_cutoff",
    "11": "epsilon_cutoff",
    "4": "typical_p",
    "12": "quadratic",
    "13": "xtc",
}
_APHRODITE_ORDER = " ".join(_APHRODITE_NUMBERS.values())
APHRODITE = Dialect(
    "aphrodite",
    Order(
        _APHRODITE_ORDER,
        slots={
            "penalties": _PENALTIES,
            "temperature": _EITHER_TEMPERATURE,
            "top_nsigma": "top_n_sigma",
            "top_p_top_k": "top_k top_p",
            "tfs": "tail_free",
            "eta_cutoff": "eta",
            "epsilon_cutoff": "epsilon",
            "typical_p": "typical",
            "quadratic": "quadratic_smoothing",
        },
        keys="sampler_priority sampler_order",
        spellings=_APHRODITE_NUMBERS,
        unlisted="refused",
        temperature_last="temperature",
        list_overrides_temperature_last=True,
        sillytavern_key="samplers_priorities",
        sillytavern_default=_APHRODITE_ORDER,
    ),
    signs=[
        Sign(4, keys="dynatemp_min dynatemp_max dry_range"),
        Sign(4, keys="sampler_priority", listing=" ".join(["top_p_top_k", *_APHRODITE_NUMBERS])),
    ],
    ignores=f"do_sample min_keep {_WINDOW_KEYS}",
    shares="temperature_last sampler_priority sampler_order",
    ranges=_CURVE,
)

VLLM = Dialect(
    "vllm",
    Order(f"{_PENALTIES} temperature min_p top_k top_p"),
    signs=[Sign(9, keys="messages prompt", only_if_all_run=True)],
    ignores=f"do_sample min_keep {_WINDOW_KEYS}",
)

TRANSFORMERS = Dialect(
    "transformers",
    Order(
        "phrase_bias encoder_repetition_penalty repetition_penalty no_repeat_ngram "
        "encoder_no_repeat_ngram length_decay ban_at_first "
        "temperature top_h top_k top_p min_p typical epsilon eta"
    ),
    signs=[
        Sign(
            3,
            keys="transformers_version _from_model_config",
            files="generation_config.json",
            certain=True,
        ),
        Sign(8, keys="do_sample"),
    ],
    ignores=f"min_keep {_WINDOW_KEYS}",
    refuses={"min_length": "transformers counts the prompt in it, unlike in 'min_new_tokens'"},
    samples_by_default=False,
    fills_in={"top_k": 50},
)

# It passes these options on to llama.cpp's server, and no others.
OLLAMA = Dialect(
    "ollama",
    Order(f"{_PENALTIES} top_k typical top_p min_p temperature", before=_BANS),
    signs=[Sign(4, keys="options num_predict num_ctx keep_alive")],
    ignores="do_sample min_keep mirostat mirostat_mode",
    penalty_window=LLAMACPP.penalty_window,
    defaults=_COUNT_THE_PROMPT,
    aliases={"format": "grammar"},
    other_keys="num_* keep_alive system template context raw images think truncate shift "
    "main_gpu low_vram use_mmap use_mlock numa f16_kv vocab_only penalize_newline",
    shares="repeat_penalty repeat_last_n",
    ranges={"top_p": _SHARE, "min_p": Range(high=1)},
    caveats={"mirostat mirostat_mode": Caveat("is not applied: Ollama no longer has Mirostat")},
    fills_in={"repeat_penalty": 1.1, "top_k": 40, "top_p": 0.9, "temperature": 0.8},
    read_by_servers=False,
)

# Its own source is closed, so this is llama.cpp, which it runs, with the defaults of its SDK.
LMSTUDIO = dataclasses.replace(
    LLAMACPP,
    name="lmstudio",
    signs=(),
    fills_in={"repeat_penalty": 1.1, **LLAMACPP.fills_in},
    read_by_servers=False,
)

_TABBY_KEYS = "penalty_range repetition_range repetition_decay temp_exponent allowed_tokens"
_NOT_IN_EXLLAMA = "is not applied: TabbyAPI ignores it"
TABBYAPI = Dialect(  # with ExLlamaV3, the only back end that it still has
    "tabbyapi",
    Order(
        f"{_PENALTIES} temperature top_k top_p min_p",
        after="xtc adaptive_p",
        temperature_last="temperature",
    ),
    signs=[Sign(3, keys=f"{_TABBY_KEYS} loop_detect_window")],
    ignores="do_sample min_keep",
    penalty_window=Window(zero=0),
    defaults={**_COUNT_THE_PROMPT, "xtc": {"protect": ("\n",), "protect_end": True}},
    mirostat_off=(0, 1),
    aliases={
        "penalty_range": "repetition_penalty_range",
        "repetition_range": "repetition_penalty_range",
        "temp_exponent": "dynatemp_exponent",
        "allowed_tokens": "allowed_token_ids",
        "cfg_scale": "guidance_scale",
    },
    other_keys="generate_window loop_detect_window",
    shares="temperature_last repetition_penalty_range rep_pen rep_pen_range dry_range",
    # It takes any value for these, since it does not run their samplers.
    ranges={**_CURVE, "dry_base": Range(1), "dry_allowed_length": Range(1)},
    caveats={
        "ban_eos_token ignore_eos": Caveat(_NOT_IN_EXLLAMA),
        "min_temp max_temp dynatemp_low dynatemp_high": Caveat(_NOT_IN_EXLLAMA, off=(1,)),
        "mirostat mirostat_mode": Caveat(_NOT_IN_EXLLAMA, only=(1,)),
        "allowed_tokens": Caveat("is applied here, though TabbyAPI ignores it"),
        "repetition_decay": Caveat("is not applied: the penalties do not fade past their window"),
        "token_healing": Caveat("is not applied: a chain cannot change the prompt"),
        "adaptive_target": Caveat("of 0 is off here, but on in TabbyAPI", only=(0,)),
    },
    bans_only_ids=True,
    adaptive_off_from=1,
    read_by_servers=False,
)

# A hosted model's order is not published, so this is vLLM's, with top-a after it.
_ONLY_SOME_SOURCES = "is applied here, but SillyTavern sends it only to some sources"
SILLYTAVERN_CHAT = Dialect(
    "sillytavern_chat",
    Order(f"{VLLM.order.default} top_a"),
    signs=[Sign(1, keys="chat_completion_source openai_max_tokens", certain=True)],
    ignores=VLLM.ignores,
    whole_save="chat_completion_source openai_max_tokens",
    caveats={
        "custom_include_body custom_exclude_body": Caveat(
            "is not read. If it names samplers, set their keys in the preset itself"
        ),
        "bias_preset_selected": Caveat(
            "is not applied. Put its biases under 'logit_bias'", off=("Default (none)",)
        ),
    },
    departures=dict.fromkeys(["repetition_penalty", "min_p", "top_k", "top_a"], _ONLY_SOME_SOURCES),
    read_by_servers=False,
)

DIALECTS = (
    *(LLAMACPP, WEBUI, KOBOLDCPP, APHRODITE, VLLM, TRANSFORMERS),
    *(OLLAMA, LMSTUDIO, TABBYAPI, SILLYTAVERN_CHAT),
)
