"""`Middleware`: the class that `--middleware` loads."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from samplers import SamplerError
from samplers.toolkit import limits
from samplers.toolkit.serving import Intake
from samplers_vllm import params
from samplers_vllm.bodies import Rewriter

_Message = dict[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]

_ROUTES = (
    *("/v1/completions", "/v1/chat/completions", "/v1/chat/completions/batch"),
    *("/v1/responses", "/v1/messages"),
)
_DEFAULTS: Mapping[str, Any] = {
    "presets": None,
    "default": None,
    "max_cost": limits.MAX_COST,
    "max_body_bytes": 64 * 2**20,
}


class Middleware:
    """Takes sampler settings from the top level of a request, and gives it presets and a default.

    It is set up by `--additional-config '{"samplers": {"presets": ..., "default": ...}}'`.
    """

    def __init__(self, app: Callable[[_Message, _Receive, _Send], Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "lifespan":
            try:
                self._start(scope["app"])
            except Exception as error:  # the server would take one for a lack of interest
                await send({"type": "lifespan.startup.failed", "message": f"samplers: {error}"})
                return
        elif scope.get("method") == "POST" and scope["path"].endswith(_ROUTES):
            headers = [header for header in scope["headers"] if header[0] != b"content-length"]
            scope["headers"], receive = headers, self._rewriting(receive)
        await self._app(scope, receive, send)

    def _start(self, app: Any) -> None:
        config = app.state.vllm_config
        if not any(
            "samplers_vllm" in str(one) for one in config.model_config.logits_processors or ()
        ):
            raise SamplerError("The middleware needs --logits-processors samplers_vllm:Processor.")
        options = _options_in(config.additional_config)
        switches = app.state.args.default_chat_template_kwargs or {}
        self._most_bytes = options.pop("max_body_bytes")
        params.intake = Intake(params.TRUNCATION, **options)  # for the routes that we do not read
        self._rewriter = Rewriter(config, params.intake, switches)
        app.router.add_route("/v1/tokenize", _Tokenize(), ["POST"], include_in_schema=False)

    def _rewriting(self, receive: _Receive) -> _Receive:
        """Work only once vLLM asks for the body, which is after it has checked the API key.

        An `HTTPException` then becomes one of vLLM's own error responses.
        """
        is_first = True

        async def receive_rewritten() -> _Message:
            nonlocal is_first
            if not is_first:
                return await receive()
            is_first, body = False, bytearray()
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > self._most_bytes:
                    raise HTTPException(
                        413,
                        f"A body may have at most {self._most_bytes} bytes on this server "
                        "(max_body_bytes, under samplers in --additional-config).",
                    )
                if not message.get("more_body"):
                    return {**message, "body": await run_in_threadpool(self._rewrite, bytes(body))}
            return message

        return receive_rewritten

    def _rewrite(self, text: bytes) -> bytes:
        try:
            given = json.loads(text)
        except (ValueError, RecursionError):
            return text  # vLLM refuses it in its own words
        try:
            body = self._rewriter.rewritten(given) if isinstance(given, dict) else None
        except SamplerError as error:
            raise HTTPException(400, str(error)) from None
        return text if body is None else json.dumps(body).encode()


class _Tokenize:
    """vLLM's `/tokenize` where Aphrodite has it. As a route, it lies behind the API key."""

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        path = scope["path"].removesuffix("/v1/tokenize") + "/tokenize"
        await scope["app"].router({**scope, "path": path}, receive, send)


def _options_in(additional_config: Any) -> dict[str, Any]:
    given = additional_config.get("samplers", {}) if isinstance(additional_config, dict) else {}
    options = {**_DEFAULTS, **given} if isinstance(given, dict) else {}
    most_bytes = options.get("max_body_bytes")
    if options.keys() != _DEFAULTS.keys() or not isinstance(most_bytes, int) or most_bytes < 1:
        raise SamplerError(
            "samplers in --additional-config must be an object with any of presets, default, "
            f"max_cost and max_body_bytes (a positive integer); got {given!r:.200}."
        )
    return options
