"""How each tool reads flat settings. `Dialect` explains the fields."""

import dataclasses

from samplers.toolkit.dialects import Dialect, Order, Sign, Window

_PENALTIES = "repetition_penalty frequency_penalty presence_penalty"
_EITHER_TEMPERATURE = "temperature dynamic_temperature"
_WINDOW_KEYS = "repetition_penalty_range repeat_last_n rep_pen_range"
_COUNT_THE_PROMPT = {"frequency_penalty": {"scope": "all"}, "presence_penalty": {"scope": "all"}}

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
        before="logit_bias allow ban ban_text",
        with_mirostat="temperature mirostat",
        keys="samplers",
        spellings={"nucleus": "top_p", "temp": "temperature", "typ": "typ_p"},
        letters=dict(zip("edskypmxta", [*_LLAMACPP_ORDER.split(), "adaptive_p"], strict=True)),
        may_be_empty=True,
        always_last="adaptive_p",
        sillytavern_default=f"{_LLAMACPP_ORDER} adaptive_p",
    ),
    signs=[Sign(6, keys="samplers repeat_penalty repeat_last_n n_predict")],
    ignores="do_sample",
    penalty_window=Window(missing=64, zero=0),
    dry_window=Window(missing=64, zero=0),
    defaults=_COUNT_THE_PROMPT,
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
        before="logit_bias allow ban ban_text",
        keys="sampler_priority",
        unlisted="first",
        temperature_last=_WEBUI_TEMPERATURES,
        sillytavern_default=f"{_WEBUI_PENALTIES} {_WEBUI_TEMPERATURES} top_n_sigma {_WEBUI_REST}",
    ),
    signs=[
        Sign(2, sillytavern=True),  # its default back end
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
)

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
        before="logit_bias allow ban ban_text dry",
        after="xtc adaptive_p",
        with_mirostat="repetition_penalty presence_penalty temperature quadratic_smoothing "
        "mirostat",
        keys="sampler_order",
    ),
    signs=[Sign(5, keys="sampler_order rep_pen rep_pen_range max_context_length")],
    ignores="do_sample min_keep",
    penalty_window=Window(missing=320, zero=1, minus_one=1),
    dry_window=Window(missing=320),
    defaults={**_COUNT_THE_PROMPT, "dry": {"breakers": ()}, "xtc": {"threshold": 0.2}},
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
        Sign(3, keys="transformers_version _from_model_config", files="generation_config.json"),
        Sign(8, keys="do_sample"),
    ],
    ignores=f"min_keep {_WINDOW_KEYS}",
    refuses={"min_length": "transformers counts the prompt in it, unlike in 'min_new_tokens'"},
    samples_by_default=False,
)

OLLAMA = dataclasses.replace(LLAMACPP, name="ollama", signs=())
LMSTUDIO = dataclasses.replace(LLAMACPP, name="lmstudio", signs=())
TABBYAPI = dataclasses.replace(APHRODITE, name="tabbyapi", signs=())

DIALECTS = (LLAMACPP, WEBUI, KOBOLDCPP, APHRODITE, VLLM, TRANSFORMERS, OLLAMA, LMSTUDIO, TABBYAPI)
