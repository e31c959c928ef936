"""Turns a request's sampling parameters into a chain, or refuses it, in SGLang's front end.

The OpenAI routes are read as HTTP. Every request then passes `take_in`, whatever its route.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sglang.srt.runtime_context import get_exec, get_spec
from sglang.srt.sampling.sampling_params import TOP_K_ALL, SamplingParams
from sglang.srt.sampling.watermarking.runtime import watermark_request_enabled

from samplers import Chain, SamplerError
from samplers.toolkit import refuse_memory
from samplers.toolkit.serving import (
    NEUTRAL,
    Body,
    Config,
    Front,
    Refusal,
    asgi,
    check_sole_constraint,
    constraint_in,
)
from samplers_sglang.marks import END_TOKENS, IS_DRAWN, MARK, settings_in

_CONSTRAINTS = "json_schema", "regex", "ebnf", "structural_tag"
_OBSTACLE_FIELDS = "custom_logit_processor", "return_sampling_mask"
_PLAIN_ROUTE = "/v1/completions"

_fronts: weakref.WeakKeyDictionary[Any, SglangFront] = weakref.WeakKeyDictionary()


def start(_: None, manager: Any, *args: Any, **kwargs: Any) -> None:
    _fronts[manager] = SglangFront(manager)
    if server := sys.modules.get("sglang.srt.entrypoints.http_server"):  # or it runs offline
        asgi.install(server.app, _fronts[manager])


def take_in(request: Any, manager: Any, given: Any, *args: Any, **kwargs: Any) -> None:
    """Put the chain into a tokenized request.

    `given` is what the client sent, and `request` is what goes on to the schedulers.
    """
    if hasattr(request, "custom_logit_processor"):  # or it asks for an embedding
        raw = {**(manager.preferred_sampling_params or {}), **given.sampling_params}
        _fronts[manager].take_in(request, raw)


class SglangFront(Front):
    routes = (*Front.routes, "/v1/responses", "/v1/messages")

    def __init__(self, manager: Any) -> None:
        tokenizer, model = manager.tokenizer, manager.model_config
        self._vocab = len(tokenizer) if hasattr(tokenizer, "__len__") else model.vocab_size
        self._ends: set[Any] = {
            *(model.hf_eos_token_id or ()),
            *(getattr(tokenizer, "additional_stop_token_ids", None) or ()),
            getattr(tokenizer, "eos_token_id", None),
        } - {None}
        defaults = model.get_default_sampling_params()
        super().__init__(Config.from_environment(), tokenizer, defaults, self._ends)

    def left_to_engine(self, body: Body, path: str) -> Collection[str]:
        return "min_tokens", "logit_bias", *["json_schema"] * path.endswith(_PLAIN_ROUTE)

    def pop_inner_settings(self, body: Body) -> Mapping[str, Any]:
        given = body.get("custom_params")
        if settings := settings_in(given, body.get("custom_logit_processor")):
            body["custom_params"] = {
                k: v for k, v in body["custom_params"].items() if k not in settings
            }
        return settings

    def fields_for(self, path: str) -> Mapping[str, Any]:
        return {} if path.endswith(_PLAIN_ROUTE) else self.model_fields

    def takes_default(self, body: Body) -> bool:
        """Return whether the default chain applies to this body.

        Any cut spoils a score, and a client's own processor leaves no room for a chain.
        """
        logprobs = body.get("logprobs")  # on the plain route it is a count, and 0 asks too
        is_scoring = not (logprobs is None or logprobs is False) or body.get("max_tokens") == 0
        is_barred = any(map(body.get, _OBSTACLE_FIELDS)) or _is_marked(body) or _obstacle_here()
        # With tools that the model is free not to call, the default applies here.
        return not (is_scoring or is_barred or constraint_in(body))

    def end_tokens_for(self, body: Body) -> list[int]:
        return self._known(super().end_tokens_for(body))

    def check(self, chain: Chain, body: Body | None) -> None:
        if get_spec().speculative_algorithm:
            refuse_memory([chain], "speculative decoding, which this server uses")

    def take_in(self, request: Any, raw: Mapping[str, Any]) -> None:
        """Put the request's chain, if it has one, in place of SGLang's own sampling."""
        params, exchange = request.sampling_params, asgi.current_exchange()
        end_tokens = self._known([*self._ends, *(params.stop_token_ids or ())])
        # In a batch with a chain, SGLang would fail on an empty one.
        request.custom_logit_processor = request.custom_logit_processor or None
        with self.counting() as admitted:
            if request.custom_logit_processor == MARK:
                raise SamplerError(
                    "Leave out custom_logit_processor: a chain needs only custom_params."
                )
            settings = settings_in(params.custom_params, request.custom_logit_processor)
            others = {k: v for k, v in (params.custom_params or {}).items() if k not in settings}
            if not exchange.is_read and (admission := self._admit(request, settings, raw)):
                self.check(admission.chain, None)
                self.prepare(admission, end_tokens)
                admitted.append(admission)
            chain = admitted[0].chain if admitted else exchange.chain if exchange.is_read else None
            if chain is None:
                params.custom_params = others if settings else params.custom_params
                return
            if obstacle := _obstacle_in(request):
                raise Refusal(f"SGLang cannot run a chain with {obstacle}. Leave out one of them.")
            check_sole_constraint(chain, _constraint_in(params))
        for name, value in NEUTRAL.items():
            setattr(params, name, value)
        # With `top_k=1` throughout, SGLang takes one argmax, and no seed makes it sort.
        is_drawn, exchange.chain = _is_drawn(chain, request), chain
        params.top_k, params.custom_params = 1 if is_drawn else TOP_K_ALL, others
        if chain:
            params.custom_params |= {MARK: str(chain), END_TOKENS: end_tokens, IS_DRAWN: is_drawn}
            request.custom_logit_processor = MARK

    def _admit(self, request: Any, settings: Mapping[str, Any], raw: Mapping[str, Any]) -> Any:
        self.check_engines_part(raw)
        values = {name: raw[name] for name in NEUTRAL if raw.get(name) is not None}
        if not 0 < values.get("top_k", 1) < TOP_K_ALL:
            values["top_k"] = NEUTRAL["top_k"]
        if raw.keys() >= NEUTRAL.keys():
            return self.admit_filled(settings, values, _takes_default(request))
        return self.intake.admit(settings, values, None, _takes_default(request))

    def _known(self, tokens: Iterable[int]) -> list[int]:
        """Return the ids that the vocabulary has, since SGLang takes any as a stop token."""
        return sorted({token for token in tokens if 0 <= token < self._vocab})


def _is_drawn(chain: Chain, request: Any) -> bool:
    """Return whether we sample the request's tokens, which is faster than leaving it to SGLang.

    Log-probabilities need the whole row. In deterministic mode SGLang has a fixed seed for a
    request without one.
    """
    is_deterministic = get_exec().deterministic.enable_deterministic_inference
    has_its_seed = is_deterministic and request.sampling_params.sampling_seed is None
    return chain.greedy or (bool(chain) and not request.return_logprob and not has_its_seed)


def _takes_default(request: Any) -> bool:
    """Return whether the default chain applies to this tokenized request.

    Penalties and the like spoil the repeats that JSON needs, and any cut spoils a score.
    """
    params = request.sampling_params
    is_scoring = request.return_logprob or params.max_new_tokens == 0
    return not (is_scoring or _constraint_in(params) or _obstacle_in(request))


def _constraint_in(params: Any) -> str | None:
    found = [name for name in _CONSTRAINTS if getattr(params, name)]
    return f"{found[0]} (or response_format, or tool_choice)" if found else None


def _obstacle_in(request: Any) -> str | None:
    """Return a feature of the request that cannot be combined with a chain, if it has one."""
    params = request.sampling_params
    obstacles = {
        "beam_width": (params.beam_width or 1) > 1,
        "its own watermark": watermark_request_enabled(params),
        "return_sampling_mask": request.return_sampling_mask,
        "custom_logit_processor": request.custom_logit_processor,
    }
    return next((name for name, is_used in obstacles.items() if is_used), _obstacle_here())


def _is_marked(body: Body) -> bool:
    """Return whether SGLang will put its watermark on this request, asked for or by default."""
    given = body.get("watermark")
    if isinstance(given, Mapping):
        return given.get("enabled") is not False
    return watermark_request_enabled(SamplingParams())


def _obstacle_here() -> str | None:
    """Return what keeps this server from running any chain, if anything does."""
    if str(get_spec().speculative_algorithm).upper() == "UNO":
        return "UNO speculation"
    return "a diffusion model" if get_exec().dllm.dllm_algorithm else None
