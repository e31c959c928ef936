"""Rewrites the body of a request to vLLM, turning its sampling parameters into chain text."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from samplers import Chain, SamplerError
from samplers.toolkit.serving import NEUTRAL, Body, Config, Front, is_setting
from samplers_vllm import engine, params, thinking

# Aphrodite's and llama.cpp's constraints, which vLLM would ignore.
_GUIDED = {
    "guided_json": "json",
    "json_schema": "json",
    "guided_grammar": "grammar",
    "grammar": "grammar",
}


class VllmFront(Front):
    truncation = params.TRUNCATION
    routes = (
        *Front.routes,
        *("/v1/chat/completions/batch", "/v1/responses", "/v1/messages", "/invocations"),
    )

    def __init__(self, config: Config, vllm_config: Any, switches: Body) -> None:
        """Check the server's configuration. `switches` are its default `chat_template_kwargs`."""
        engine.check_support(vllm_config)
        self._vllm_config, self._switches = vllm_config, switches
        defaults = vllm_config.model_config.get_diff_sampling_param()
        # Token 0 stands for the model's own end tokens, which are sound. A request's may not be.
        super().__init__(config, engine.tokenizer_of(vllm_config), defaults, end_tokens=[0])

    def translated(self, body: Body, path: str) -> Body:
        if not isinstance(body.get("vllm_xargs") or {}, dict):
            raise SamplerError("vllm_xargs must be an object.")
        for key, kind in _GUIDED.items():
            if constraint := body.pop(key, None):  # SillyTavern sends empty ones for none
                if body.get("structured_outputs") not in (None, {}, {kind: constraint}):
                    raise SamplerError(
                        f"{key} is a second constraint on the output. Send only one of "
                        f"{', '.join(_GUIDED)} and structured_outputs."
                    )
                body["structured_outputs"] = {kind: constraint}
        return body

    def left_to_engine(self, body: Body, path: str) -> Collection[str]:
        return "min_tokens", "bad_words", "logit_bias"

    def pop_inner_settings(self, body: Body) -> Mapping[str, Any]:
        xargs = body.get("vllm_xargs") or {}
        if settings := {key: value for key, value in xargs.items() if is_setting(key)}:
            body["vllm_xargs"] = {key: xargs[key] for key in xargs if key not in settings}
        return settings

    def check(self, chain: Chain, body: Body | None) -> None:
        watermarking = False if body is None else body.get("watermarking")
        engine.check_memory(chain, self._vllm_config, watermarking)

    def carrying(self, chain: Chain, body: Body) -> Body:
        xargs = {**(body.get("vllm_xargs") or {}), **params.sealed(chain)}
        is_chat = "messages" in body or "input" in body
        if chain.has_grammar and is_chat and thinking.is_awaited(self._vllm_config):
            xargs[thinking.SWITCHES] = thinking.switches_in(body, self._switches)
        return {**body, **NEUTRAL, "vllm_xargs": xargs}
