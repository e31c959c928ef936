"""`Middleware`: the class that `--middleware` loads."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from typing import Any

from samplers import SamplerError
from samplers.toolkit.serving import CONFIG_VARIABLE, Config, asgi
from samplers_vllm import params
from samplers_vllm.front import VllmFront

_Message = dict[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]


class Middleware:
    """Takes sampler settings from the top level of a request, and applies the operator's config.

    That is `SAMPLERS_CONFIG`, or the object under `samplers` in `--additional-config`.
    """

    def __init__(self, app: Callable[[_Message, _Receive, _Send], Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "lifespan":
            try:
                _start(scope["app"])
            except Exception as error:  # the server would take one for a lack of interest
                await send({"type": "lifespan.startup.failed", "message": f"samplers: {error}"})
                return
        await self._app(scope, receive, send)


def _start(app: Any) -> None:
    vllm_config = app.state.vllm_config
    processors = vllm_config.model_config.logits_processors or ()
    if not any("samplers_vllm" in str(one) for one in processors):
        raise SamplerError("The middleware needs --logits-processors samplers_vllm:Processor.")
    switches = app.state.args.default_chat_template_kwargs or {}
    params.front = VllmFront(_config_in(vllm_config.additional_config), vllm_config, switches)
    asgi.install(app, params.front)
    app.router.add_route("/v1/tokenize", _Tokenize(), ["POST"], include_in_schema=False)


class _Tokenize:
    """Serves vLLM's `/tokenize` at Aphrodite's path, as a route so that the API key applies."""

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        path = scope["path"].removesuffix("/v1/tokenize") + "/tokenize"
        await scope["app"].router({**scope, "path": path}, receive, send)


def _config_in(additional_config: Any) -> Config:
    if not (isinstance(additional_config, dict) and "samplers" in additional_config):
        return Config.from_environment()
    if os.environ.get(CONFIG_VARIABLE):
        raise SamplerError(
            f"There is a config in --additional-config, and another in --config or "
            f"{CONFIG_VARIABLE}. Keep one of them."
        )
    return Config.of(additional_config["samplers"], "samplers in --additional-config")
