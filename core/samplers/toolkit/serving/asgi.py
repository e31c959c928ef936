"""Puts a `Front` inside an engine's FastAPI application."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import json
from collections.abc import Awaitable, Callable
from typing import Any

from samplers.chain import Chain
from samplers.errors import SamplerError
from samplers.toolkit.serving import http
from samplers.toolkit.serving.front import Front

_Message = dict[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]


@dataclasses.dataclass
class Exchange:
    """What is known of one HTTP request."""

    is_read: bool = False  # whether the front has judged its body
    chain: Chain | None = None  # for the header. On another route, an adapter may set it


_exchange = contextvars.ContextVar[Exchange | None]("samplers_exchange", default=None)


def current_exchange() -> Exchange:
    """Return the HTTP request that the caller is serving. Outside one, it is a blank."""
    return _exchange.get() or Exchange()


def install(app: Any, front: Front) -> None:
    """Serve requests through `front`, after the application's own middleware and its API key.

    The application may already have started.
    """
    inner = app.router.middleware_stack
    app.router.middleware_stack = _Layer(inner.app if isinstance(inner, _Layer) else inner, front)


@dataclasses.dataclass
class _Layer:
    app: Callable[[_Message, _Receive, _Send], Awaitable[None]]
    front: Front

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        method, path = scope.get("method"), scope.get("path", "")
        if method == "GET" and path.removeprefix(scope.get("root_path", "")) == http.LISTING:
            return await _reply(send, 200, self.front.description())
        exchange = Exchange(is_read=method == "POST" and path.endswith(self.front.routes))
        if exchange.is_read:
            try:
                if (text := await self._read(receive)) is None:
                    return
                text, exchange.chain = await asyncio.to_thread(
                    http.rewritten, self.front, text, path
                )
            except SamplerError as error:
                return await _reply(send, *http.error_reply(error))
            headers = [header for header in scope["headers"] if header[0] != b"content-length"]
            scope["headers"] = [*headers, (b"content-length", b"%d" % len(text))]
            receive = _replaying(text, receive)
        token = _exchange.set(exchange)
        try:
            await self.app(scope, receive, _with_header(send, exchange))
        finally:
            _exchange.reset(token)

    async def _read(self, receive: _Receive) -> bytes | None:
        """Return the whole body, or None if the client has gone."""
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            http.check_size(self.front, len(body))
            if not message.get("more_body"):
                return bytes(body)
        return None


def _replaying(text: bytes, receive: _Receive) -> _Receive:
    waiting = [{"type": "http.request", "body": text}]

    async def receive_again() -> _Message:
        return waiting.pop() if waiting else await receive()

    return receive_again


def _with_header(send: _Send, exchange: Exchange) -> _Send:
    async def send_with_header(message: _Message) -> None:
        is_success = message["type"] == "http.response.start" and message["status"] < 400
        if is_success and exchange.chain is not None:
            header = http.HEADER.lower().encode(), http.header_value(exchange.chain).encode()
            message = {**message, "headers": [*message.get("headers", ()), header]}
        await send(message)

    return send_with_header


async def _reply(send: _Send, status: int, content: Any) -> None:
    body = json.dumps(content).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
