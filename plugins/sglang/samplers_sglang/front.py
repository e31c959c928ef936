"""In SGLang's front: turns what a request says of sampling into a chain, or refuses it."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Mapping
from typing import Any

from sglang.srt.runtime_context import get_exec, get_spec
from sglang.srt.sampling.sampling_params import TOP_K_ALL
from sglang.srt.sampling.watermarking.runtime import watermark_request_enabled

from samplers import Chain, SamplerError
from samplers.toolkit import compile, refuse_memory
from samplers.toolkit.serving import (
    NEUTRAL,
    Intake,
    check_sole_constraint,
    readable_tokenizer,
    warm_up_chains,
)
from samplers_sglang import other_routes
from samplers_sglang.marks import END_TOKENS, IS_DRAWN, MARK, settings_in

CONFIG = "SAMPLERS_CONFIG"

_TRUNCATION = "top_k top_p min_p"
_CONSTRAINTS = "json_schema", "regex", "ebnf", "structural_tag"

_fronts: weakref.WeakKeyDictionary[Any, Front] = weakref.WeakKeyDictionary()


def start(_: None, manager: Any, *args: Any, **kwargs: Any) -> None:
    _fronts[manager] = Front(manager)
    other_routes.guard()


def take_in(request: Any, manager: Any, given: Any, *args: Any, **kwargs: Any) -> None:
    """`given` is what the client sent, and `request` is what goes on to the schedulers."""
    if hasattr(request, "custom_logit_processor"):  # or it asks for an embedding
        raw = {**(manager.preferred_sampling_params or {}), **given.sampling_params}
        _fronts[manager].take_in(request, raw)


class Front:
    def __init__(self, manager: Any) -> None:
        tokenizer, model = manager.tokenizer, manager.model_config
        self._intake = Intake(_TRUNCATION, **_configured())
        self._tokenizer = readable_tokenizer(tokenizer)
        warm_up_chains(
            self._tokenizer
        )  # reads the tokenizer now, so that no request waits for that
        self._vocab = len(tokenizer) if hasattr(tokenizer, "__len__") else model.vocab_size
        self._model_fields = model.get_default_sampling_params()
        self._has_drafts = bool(get_spec().speculative_algorithm)
        self._end_tokens: set[Any] = {
            *(model.hf_eos_token_id or ()),
            *(getattr(tokenizer, "additional_stop_token_ids", None) or ()),
            getattr(tokenizer, "eos_token_id", None),
        } - {None}
        for chain in self._intake.configured:
            self._check(chain, sorted(self._end_tokens))

    def take_in(self, request: Any, raw: Mapping[str, Any]) -> None:
        params = request.sampling_params
        # In a batch with a chain, SGLang would fail on an empty one.
        request.custom_logit_processor = request.custom_logit_processor or None
        if request.custom_logit_processor == MARK:
            raise SamplerError(
                "Leave out custom_logit_processor: a chain needs only custom_params."
            )
        settings = settings_in(params.custom_params, request.custom_logit_processor)
        others = {key: v for key, v in (params.custom_params or {}).items() if key not in settings}
        chain = self._chain_for(request, dict(settings), raw)
        if chain is None:
            if settings:
                params.custom_params = others
            return
        if obstacle := _obstacle_in(request):
            raise SamplerError(f"SGLang cannot run a chain with {obstacle}. Leave out one of them.")
        check_sole_constraint(chain, _constraint_in(params))
        stops = {token for token in params.stop_token_ids or () if 0 <= token < self._vocab}
        end_tokens = sorted(self._end_tokens | stops)
        if stops:
            self._intake.check_cost(chain, end_tokens)
        self._check(chain, end_tokens)
        for name, value in NEUTRAL.items():
            setattr(params, name, value)
        # With `top_k=1` throughout, SGLang takes one argmax, and no seed makes it sort.
        is_drawn = _is_drawn(chain, request)
        params.top_k, params.custom_params = 1 if is_drawn else TOP_K_ALL, others
        if chain:
            params.custom_params |= {MARK: str(chain), END_TOKENS: end_tokens, IS_DRAWN: is_drawn}
            request.custom_logit_processor = MARK

    def _chain_for(
        self, request: Any, settings: dict[str, Any], raw: Mapping[str, Any]
    ) -> Chain | None:
        values = {name: raw[name] for name in NEUTRAL if raw.get(name) is not None}
        if not 0 < values.get("top_k", 1) < TOP_K_ALL:
            values["top_k"] = NEUTRAL["top_k"]
        # The OpenAI routes fill in every field, so there only an unusual value is the client's.
        fields = self._unusual(values) if raw.keys() >= NEUTRAL.keys() else values
        if _takes_default(request) and (default := self._intake.default_for(settings, fields)):
            settings[MARK] = default
        return self._intake.chain_for(settings, fields, values) if settings else None

    def _unusual(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in values.items()
            if value not in (NEUTRAL[name], self._model_fields.get(name))
            or (name, value) == ("temperature", 0)
        }

    def _check(self, chain: Chain, end_tokens: list[int]) -> None:
        """Refuse now what a scheduler could only abort."""
        if self._has_drafts:
            refuse_memory([chain], "speculative decoding, which this server uses")
        compile(chain, self._tokenizer, end_tokens)


def _is_drawn(chain: Chain, request: Any) -> bool:
    """Whether we draw the request's tokens, which is faster than leaving that to SGLang.

    Log-probabilities need the whole row. In deterministic mode SGLang has a fixed seed for a
    request without one.
    """
    is_deterministic = get_exec().deterministic.enable_deterministic_inference
    has_its_seed = is_deterministic and request.sampling_params.sampling_seed is None
    return chain.greedy or (bool(chain) and not request.return_logprob and not has_its_seed)


def _takes_default(request: Any) -> bool:
    """Penalties and the like spoil the repeats that JSON needs, and any cut spoils a score."""
    params = request.sampling_params
    is_scoring = request.return_logprob or params.max_new_tokens == 0
    return not (is_scoring or _constraint_in(params) or _obstacle_in(request))


def _constraint_in(params: Any) -> str | None:
    found = [name for name in _CONSTRAINTS if getattr(params, name)]
    return f"{found[0]} (or response_format, or tool_choice)" if found else None


def _obstacle_in(request: Any) -> str | None:
    """With these, SGLang would ignore the chain or lose its own feature."""
    params = request.sampling_params
    obstacles = {
        "beam_width": (params.beam_width or 1) > 1,
        "a watermark": watermark_request_enabled(params),
        "return_sampling_mask": request.return_sampling_mask,
        "custom_logit_processor": request.custom_logit_processor,
        "UNO speculation": str(get_spec().speculative_algorithm).upper() == "UNO",
        "a diffusion model": get_exec().dllm.dllm_algorithm,
    }
    return next((name for name, is_used in obstacles.items() if is_used), None)


def _configured() -> dict[str, Any]:
    text = os.environ.get(CONFIG) or "{}"
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict) or options.keys() - {"presets", "default", "max_cost"}:
        raise SamplerError(
            f"{CONFIG} must be a JSON object with any of presets, default and max_cost; "
            f"got {text!r:.200}."
        )
    return options
