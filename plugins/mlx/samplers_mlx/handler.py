"""The HTTP side of the server: mlx-lm's handler behind a `Front`."""

from __future__ import annotations

import io
import json
import logging
from typing import Any

import prometheus_client
from mlx_lm import server

from samplers import Chain, SamplerError
from samplers.toolkit.serving import Front, Refusal, http

_PIECE = 2**16  # bytes of a refused body that are held at once


class Handler(server.APIHandler):  # type: ignore[misc]
    """Serves one request."""

    rfile: Any
    wfile: Any

    def __init__(self, *args: Any, front: Front, registry: Any, **kwargs: Any) -> None:
        self._front, self._registry = front, registry
        self._chain: Chain | None = None
        self._refusal: io.BytesIO | None = None
        self._has_begun = False  # whether mlx-lm has accepted the fields
        super().__init__(*args, **kwargs)  # this serves the request

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == http.LISTING:
            self._send_json(200, self._front.description())
        elif path == "/metrics":
            page = prometheus_client.generate_latest(self._registry)
            self._send(200, page, prometheus_client.CONTENT_TYPE_LATEST)
        else:
            super().do_GET()

    def do_POST(self) -> None:
        if self.path not in self._front.routes or "Content-Length" not in self.headers:
            super().do_POST()  # it refuses these without reading a body
            return
        try:
            text, self._chain = http.rewritten(self._front, self._read_body(), self.path)
        except SamplerError as error:
            self._send_json(*http.error_reply(error))
            return
        self.headers.replace_header("Content-Length", str(len(text)))
        connection = self.rfile, self.wfile
        self.rfile, self._refusal = io.BytesIO(text), io.BytesIO()
        try:
            super().do_POST()
        except ConnectionError:
            pass  # the client has gone, and mlx-lm has stopped its request
        except (ValueError, AssertionError) as error:
            if self._has_begun:
                raise
            # mlx-lm 0.32.0 would drop the connection for a field that is bad or missing.
            logging.getLogger("samplers.mlx").info("Refusing a request.", exc_info=True)
            self._send_json(*http.error_reply(SamplerError(str(error))))
        finally:
            self.rfile, self.wfile = connection
        if written := self._refusal.getvalue():
            message = json.loads(written)["error"]
            cause: Any = "busy" if "thread died" in message else "invalid"
            self._send_json(*http.error_reply(Refusal(message, cause)))

    def _set_completion_headers(self, status_code: int = 200) -> None:
        """Hold back a refusal by mlx-lm, so that it can be sent in the shape of all the others."""
        if status_code >= 400 and self._refusal is not None:
            self.wfile = self._refusal
            self._headers_buffer: list[bytes] = []
        else:
            super()._set_completion_headers(status_code)

    def validate_model_parameters(self) -> None:
        super().validate_model_parameters()
        self._validate("max_tokens", int, min_val=1)  # 0 ends mlx-lm 0.32.0's generation thread

    def handle_completion(self, request: Any, stop_words: Any) -> None:
        request.chain, self._has_begun = self._chain, True
        super().handle_completion(request, stop_words)

    def handle_models_request(self) -> None:
        """List the one model that is served, where mlx-lm would list all that are downloaded."""
        name = self.response_generator.cli_args.model
        model = {"id": name, "object": "model", "created": self.created}
        self._send_json(200, {"object": "list", "data": [model]})

    def send_response(self, code: int, message: str | None = None) -> None:
        super().send_response(code, message)
        if code == 200 and self._chain is not None:
            self.send_header(http.HEADER, http.header_value(self._chain))

    def _read_body(self) -> bytes:
        length = self.headers["Content-Length"].strip()
        if not length.isdecimal() or len(length) > 18:
            raise SamplerError("Content-Length must be the number of bytes in the body.")
        size = int(length)
        try:
            http.check_size(self._front, size)
        except SamplerError:
            # A client that is still sending would see a broken connection, and not the refusal.
            while size and (piece := self.rfile.read(min(size, _PIECE))):
                size -= len(piece)
            raise
        return bytes(self.rfile.read(size))

    def _send_json(self, status: int, content: Any) -> None:
        self._send(status, json.dumps(content).encode(), "application/json")

    def _send(self, status: int, body: bytes, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self._set_cors_headers()
        self.end_headers()
        self.wfile.write(body)
