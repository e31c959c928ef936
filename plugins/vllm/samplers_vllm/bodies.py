"""Rewrites the body of a request: whatever it says of sampling becomes chain text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from samplers import Chain, SamplerError
from samplers.toolkit import compile
from samplers.toolkit.serving import (
    NEUTRAL,
    Intake,
    check_sole_constraint,
    is_setting,
    warm_up_chains,
)
from samplers_vllm import engine, thinking
from samplers_vllm.params import sealed

_Body = dict[str, Any]

_LEFT_TO_VLLM = ("min_tokens", "bad_words")  # no model sets them, and they act before a chain
# Aphrodite's and llama.cpp's constraints, which vLLM would ignore.
_GUIDED = {
    "guided_json": "json",
    "json_schema": "json",
    "guided_grammar": "grammar",
    "grammar": "grammar",
}


class Rewriter:
    def __init__(self, vllm_config: Any, intake: Intake, switches: _Body) -> None:
        """`switches` are the server's default `chat_template_kwargs`."""
        engine.check_support(vllm_config)
        self._switches = switches
        self._config, self._tokenizer = vllm_config, engine.tokenizer_of(vllm_config)
        warm_up_chains(self._tokenizer)
        self._intake = intake
        defaults = vllm_config.model_config.get_diff_sampling_param()
        self._model_fields = {name: defaults[name] for name in NEUTRAL if name in defaults}
        for chain in self._intake.configured:
            self._try(chain, {"watermarking": False})

    def rewritten(self, given: _Body) -> _Body | None:
        """The body that vLLM should see, or None if that is the one given."""
        xargs = given.get("vllm_xargs") or {}
        if not isinstance(xargs, dict):
            return None  # vLLM refuses it in its own words
        body = {key: value for key, value in given.items() if not _is_ours(key, value)}
        settings = {key: value for key, value in given.items() if key not in body}
        settings |= {key: value for key, value in xargs.items() if is_setting(key)}
        fields = {name: body.get(name) for name in NEUTRAL}
        _map_guided(body)
        if _takes_default(body) and (default := self._intake.default_for(settings, fields)):
            settings["samplers"] = default
        chain = self._intake.chain_for(settings, fields, self._model_fields)
        if chain is None:
            return None if body.keys() == given.keys() else body
        if body.get("use_beam_search"):
            raise SamplerError("vLLM runs no chain in beam search. Leave out use_beam_search.")
        check_sole_constraint(chain, _constraint_in(given))
        self._try(chain, body)
        others = {key: value for key, value in xargs.items() if not is_setting(key)}
        is_chat = "messages" in body or "input" in body
        if chain.has_grammar and is_chat and thinking.is_awaited(self._config):
            others[thinking.SWITCHES] = thinking.switches_in(body, self._switches)
        return {**body, **NEUTRAL, "vllm_xargs": {**others, **sealed(chain)}}

    def _try(self, chain: Chain, body: _Body) -> None:
        """Refuse now what the worker could only end in silence."""
        engine.check_memory(chain, self._config, body.get("watermarking"))
        stop_ids = body.get("stop_token_ids")
        # Token 0 stands for the model's own end tokens, which are sound. A request's may not be.
        stops = {id for id in stop_ids if type(id) is int} if isinstance(stop_ids, list) else set()
        if stops:
            self._intake.check_cost(chain, stops)
        compile(chain, self._tokenizer, [0, *stops])


def _is_ours(key: str, value: Any) -> bool:
    if key == "logit_bias":  # llama.cpp also takes pairs, text and false
        return not (value is None or _is_openai_bias(value))
    return is_setting(key) and key not in NEUTRAL and key not in _LEFT_TO_VLLM


def _is_openai_bias(biases: Any) -> bool:
    return isinstance(biases, dict) and all(
        token.isdecimal() and bias is not False for token, bias in biases.items()
    )


def _map_guided(body: _Body) -> None:
    for key, kind in _GUIDED.items():
        if constraint := body.pop(key, None):  # SillyTavern sends empty ones for none
            if body.get("structured_outputs") not in (None, {}, {kind: constraint}):
                raise SamplerError(
                    f"{key} is a second constraint on the output. Send only one of "
                    f"{', '.join(_GUIDED)} and structured_outputs."
                )
            body["structured_outputs"] = {kind: constraint}


def _takes_default(body: _Body) -> bool:
    """Penalties and the like spoil the repeats that tool calls and JSON need."""
    has_tools = body.get("tools") and _type_of(body.get("tool_choice")) != "none"
    return not (has_tools or _constraint_in(body) or body.get("use_beam_search"))


def _constraint_in(body: _Body) -> str | None:
    """The field, if any, with which a request has vLLM constrain its output."""
    # Where the chat, responses and messages routes each have their format.
    formats = {f"{key}.format": _inner_format(body.get(key)) for key in ("text", "output_config")}
    formats["response_format"] = body.get("response_format")
    found = [key for key, one in formats.items() if _type_of(one) not in (None, "text")]
    found += [key for key in (*_GUIDED, "structured_outputs") if body.get(key)]
    if body.get("tools") and _forces_a_call(body.get("tool_choice")):
        found.append("tool_choice")
    return found[0] if found else None


def _forces_a_call(choice: Any) -> bool:
    if _type_of(choice) == "allowed_tools":
        return isinstance(choice, Mapping) and choice.get("mode") == "required"
    return _type_of(choice) not in (None, "none", "auto")


def _inner_format(value: Any) -> Any:
    return value.get("format") if isinstance(value, Mapping) else None


def _type_of(value: Any) -> Any:
    return value.get("type") if isinstance(value, Mapping) else value
