"""Turns a request's sampling parameters into a chain, or refuses it, in `trtllm-serve`.

The OpenAI routes are read as HTTP. Every request then passes `generate_async`, whatever its route.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Collection
from typing import Any

from samplers import Chain, Sampler, parse
from samplers.toolkit.serving import (
    NEUTRAL,
    Admission,
    Body,
    Config,
    Front,
    Refusal,
    as_greedy,
    asgi,
    check_sole_constraint,
    with_markers,
)
from samplers_trtllm import llm_api
from samplers_trtllm.job import unwrapped
from samplers_trtllm.worker import METRICS_VARIABLE

_READ = "seed", "n", "best_of", "logprobs", *(n for n in llm_api.REFUSED if n != "guided_decoding")


class TrtllmFront(Front):
    """Reads request bodies for `trtllm-serve`.

    The engine's own biases, bans and masks act after a chain, so they cannot be combined with one.
    """

    routes = (*Front.routes, "/v1/responses", "/v1/messages")

    def __init__(self, config: Config, llm: Any) -> None:
        self._llm, tokenizer = llm, unwrapped(llm.tokenizer)
        self._markers = _markers_of(llm)
        more = getattr(getattr(llm, "_generation_config", None), "eos_token_id", None)
        ends = getattr(tokenizer, "eos_token_id", None), *(more if type(more) is list else [more])
        super().__init__(config, tokenizer, {}, {token for token in ends if token is not None})
        for chain in self.intake.configured.values():
            self.prepare(Admission(chain, (), ()), self.end_tokens_for({}))

    def take(self, given: Body, path: str) -> tuple[Body, Chain | None]:
        body, chain = super().take(given, path)
        if chain is not None and type(least := body.get("min_tokens")) is int and least > 0:
            with self.counting():  # after a cut, the engine's own could leave no token
                chain, body = parse(f"min_length({least})") | chain, {**body, "min_tokens": 0}
        return body, chain

    def translated(self, body: Body, path: str) -> Body:
        _refuse_prompt_logits(body.get)
        return body

    def left_to_engine(self, body: Body, path: str) -> Collection[str]:
        return ("min_tokens",)

    def check(self, chain: Chain, body: Body | None) -> None:
        if body is None:
            return
        if body.get("thinking_token_budget") is not None:
            raise Refusal("thinking_token_budget would overrule the chain. Leave out one of them.")
        kind = body.get("response_format")
        if isinstance(kind, dict) and kind.get("type") not in (None, "text"):
            _check_beside_guidance(chain)

    def prepare(self, admission: Admission, end_tokens: Collection[int]) -> None:
        """Check a chain's cost, and that the workers can load its tokenizer."""
        self.intake.policy.check_cost(admission.charged, end_tokens)
        llm_api.settings_for(admission.chain, self.tokenizer, self._llm, end_tokens, {})

    def wrapping(self, generate_async: Callable[..., Any]) -> Callable[..., Any]:
        """Return `LLM.generate_async` with each request's chain in place of its sampling."""

        @functools.wraps(generate_async)
        def generate(inputs: Any, sampling_params: Any = None, *args: Any, **kwargs: Any) -> Any:
            params = llm_api.params_class()() if sampling_params is None else sampling_params
            return generate_async(inputs, self._taken_in(params), *args, **kwargs)

        return generate

    def _taken_in(self, params: Any) -> Any:
        exchange = asgi.current_exchange()
        with self.counting() as admitted:
            _refuse_prompt_logits(lambda name: getattr(params, name, None))
            chain = exchange.chain if exchange.is_read else None
            if not exchange.is_read and (admission := self._admit(params)):
                admitted.append(admission)
                chain = exchange.chain = admission.chain
            return params if chain is None else self._with_chain(params, chain)

    def _admit(self, params: Any) -> Admission | None:
        """Admit a request from a route that we do not read. Only `require` applies to it."""
        values = {n: value for n in NEUTRAL if (value := getattr(params, n, None)) is not None}
        if values.keys().isdisjoint(["temperature", "top_p", "top_k"]):
            values["temperature"] = 0  # the engine is then greedy
        return self.admit_filled({}, values, takes_default=False)

    def _with_chain(self, params: Any, chain: Chain) -> Any:
        if params.use_beam_search:
            raise Refusal("No chain runs in beam search here. Leave out use_beam_search.")
        chain = with_markers(chain, self._markers)
        given = {name: getattr(params, name, None) for name in _READ}
        is_guided, is_greedy = params.guided_decoding is not None, chain.greedy
        if is_guided:  # the engine's mask comes after the chain, and so must the choice of a token
            _check_beside_guidance(chain)
            chain, given["seed"] = Chain(*filter(_is_before_choice, chain)), None
        ends = self.end_tokens_for({"stop_token_ids": params.stop_token_ids})
        settings = llm_api.settings_for(chain, self.tokenizer, self._llm, ends, given)
        settings["logits_processor"] = dataclasses.replace(
            settings["logits_processor"],
            metrics_folder=os.environ.get(METRICS_VARIABLE, ""),
            is_guided=is_guided,
        )
        settings["top_k"] = int(is_guided and is_greedy)
        params = copy.copy(params)  # the prompts of one request share them
        for name in *NEUTRAL, "logits_processor":
            setattr(params, name, settings[name])
        return params


def _markers_of(llm: Any) -> tuple[str | None, str | None] | None:
    """Return the texts that open and close a thought, if the server has a reasoning parser."""
    if not (name := getattr(llm.args, "reasoning_parser", None)):
        return None
    from tensorrt_llm.llmapi.reasoning_parser import ReasoningParserFactory

    parser = ReasoningParserFactory.create_reasoning_parser(name)
    return getattr(parser, "reasoning_start", None), getattr(parser, "reasoning_end", None)


def _refuse_prompt_logits(value_of: Callable[[str], Any]) -> None:
    """Refuse prompt logits even without a chain, since they break other requests' chains."""
    if value_of("return_context_logits") or value_of("prompt_logprobs") is not None:
        raise Refusal(
            "With return_context_logits or prompt_logprobs, TensorRT-LLM gives every chain in the "
            "batch the wrong rows. Leave them out."
        )


def _is_before_choice(sampler: Sampler) -> bool:
    return not (sampler.greedy or Chain(sampler).has_watermark)


def _check_beside_guidance(chain: Chain) -> None:
    check_sole_constraint(chain, "response_format (or tool_choice)")
    edits = list(as_greedy(chain))
    for sampler in filter(_is_before_choice, chain) if chain.greedy else chain:
        if sampler not in edits and sampler.text_name != "temperature":
            raise Refusal(
                f"TensorRT-LLM applies response_format after the chain, where {sampler.text_name} "
                "may have left no token that fits. Send the schema as the top-level json_schema, "
                "which acts first."
            )
