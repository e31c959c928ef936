"""Refuses a chain on the routes that would drop `custom_params` without a word."""

from __future__ import annotations

import contextlib
from typing import Any

from sglang.srt.plugins.hook_registry import HookRegistry

from samplers_sglang import plugin
from samplers_sglang.marks import settings_in

_MESSAGE = (
    "SGLang drops custom_params on this route, so the chain would not run. "
    "Use /v1/chat/completions, /v1/completions or /generate."
)


def guard() -> None:
    """Only the front imports these modules. Chains work without them, so they may have moved."""
    routes = {
        "entrypoints.openai.serving_responses.OpenAIServingResponses.create_responses": _responses,
        "entrypoints.anthropic.serving.AnthropicServing.handle_messages": _messages,
    }
    for target, function in routes.items():
        with contextlib.suppress(ImportError, AttributeError):
            plugin.resolve(target)
            plugin.hook(target, "AROUND", function)
    HookRegistry.apply_hooks()


async def _responses(original: Any, serving: Any, request: Any, raw_request: Any = None) -> Any:
    if await _asks_for_a_chain(raw_request):
        return serving.create_error_response(_MESSAGE)
    return await original(serving, request, raw_request)


async def _messages(original: Any, serving: Any, request: Any, raw_request: Any) -> Any:
    if await _asks_for_a_chain(raw_request):
        return serving._error_response(400, "invalid_request_error", _MESSAGE)
    return await original(serving, request, raw_request)


async def _asks_for_a_chain(raw_request: Any) -> bool:
    try:
        return bool(settings_in((await raw_request.json()).get("custom_params"), None))
    except (AttributeError, ValueError, RuntimeError):  # it is not from HTTP, or has no such body
        return False
