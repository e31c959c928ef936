"""Tells whether a request thinks before it answers, as vLLM does for its own structured outputs.

Its reasoning parser needs the chat template's switches, which only the middleware sees, and the
prompt, which only a worker sees. So the switches travel with the request.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from vllm.reasoning import ReasoningParserManager
from vllm.tokenizers import cached_tokenizer_from_config

SWITCHES = "samplers_template_kwargs"  # in `vllm_xargs`, as JSON text

_ON = {"thinking": True, "enable_thinking": True}
_TAIL = 16  # tokens: enough for an opening marker and the whitespace after it


def is_awaited(vllm_config: Any) -> bool:
    """Return whether this server's own constraints wait for the end of thinking."""
    options = vllm_config.structured_outputs_config
    return _has_parser(vllm_config) and not options.enable_in_reasoning


def switches_in(body: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Return a chat's `chat_template_kwargs` as JSON, with what vLLM adds to them."""
    own, effort = _mapping(body.get("chat_template_kwargs")), body.get("reasoning_effort")
    effort = effort or _mapping(body.get("reasoning")).get("effort")
    effort = effort or _mapping(body.get("output_config")).get("effort")
    if _mapping(body.get("thinking")).get("type") == "disabled":
        effort = "none"
    implied = {"reasoning_effort": effort, "enable_thinking": effort != "none"} if effort else {}
    given = {key: value for key, value in own.items() if value is not None}
    return json.dumps({**defaults, **implied, **given})


def markers_of(vllm_config: Any) -> tuple[str | None, str | None] | None:
    """Return the texts that open and close a thought, if the server has a reasoning parser."""
    return Thinking(vllm_config).markers if _has_parser(vllm_config) else None


def _has_parser(vllm_config: Any) -> bool:
    name = vllm_config.structured_outputs_config.reasoning_parser
    return bool(name) and not vllm_config.model_config.skip_tokenizer_init


class Thinking:
    def __init__(self, vllm_config: Any) -> None:
        options = vllm_config.structured_outputs_config
        if options.reasoning_parser_plugin:
            ReasoningParserManager.import_reasoning_parser(options.reasoning_parser_plugin)
        self._parser = ReasoningParserManager.get_reasoning_parser(options.reasoning_parser)
        self._tokenizer = cached_tokenizer_from_config(vllm_config.model_config)

    @property
    def markers(self) -> tuple[str | None, str | None]:
        """Return the texts that open and close a thinking block."""
        parser = self._parser_with(_ON)
        return parser.reasoning_start_str, parser.reasoning_end_str

    def marker(self, prompt: list[int], extra_args: Mapping[str, Any]) -> str | None:
        """Return the text that will end the request's thinking, or None if it does not think."""
        parser = self._parser_with(json.loads(extra_args.get(SWITCHES, "{}")))
        if not parser.is_reasoning_end(prompt):
            return parser.reasoning_end_str
        # A prompt that has just opened a thought needs no switch to say so.
        parser, tail = self._parser_with(_ON), self._tokenizer.decode(prompt[-_TAIL:])
        opening = (parser.reasoning_start_str or "").strip()
        return parser.reasoning_end_str if opening and tail.rstrip().endswith(opening) else None

    def _parser_with(self, switches: Mapping[str, Any]) -> Any:
        return self._parser(self._tokenizer, chat_template_kwargs=dict(switches))


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
