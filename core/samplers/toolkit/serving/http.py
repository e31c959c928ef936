"""What any HTTP server needs around a `Front`: bytes to bodies, errors, and the header."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import quote

from samplers.chain import Chain
from samplers.errors import Refusal, SamplerError
from samplers.toolkit.serving import metrics
from samplers.toolkit.serving.front import Front
from samplers.toolkit.serving.refusals import cause_of

HEADER = "X-Samplers-Chain"
LISTING = "/v1/samplers"

_HEADER_BYTES = 1024


class BodyTooLarge(Refusal):
    """A body is longer than the config's `max_body_bytes`."""


def check_size(front: Front, size: int) -> None:
    """Refuse a body of this many bytes, if the config says so."""
    if size > front.max_body_bytes:
        message = f"A body may have at most {front.max_body_bytes} bytes here (max_body_bytes)."
        metrics.count_refusal(error := BodyTooLarge(message, "too_large"))
        raise error


def rewritten(front: Front, text: bytes, path: str) -> tuple[bytes, Chain | None]:
    """Return the bytes that the engine should read, and the request's chain, if it has one."""
    with front.counting():
        given = _read_object(text)
    body, chain = front.take(given, path)
    return text if chain is None and body == given else json.dumps(body).encode(), chain


def _read_object(text: bytes) -> dict[str, Any]:
    """Refuse what we cannot read. An engine's parser might, and would then run it unguarded."""
    try:
        given = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SamplerError(f"The body must be a JSON object: {error!s:.200}.") from None
    if not isinstance(given, dict):
        raise SamplerError(f"The body must be a JSON object; got {type(given).__name__}.")
    return given


def error_reply(error: SamplerError) -> tuple[int, dict[str, Any]]:
    """Return the status and the JSON for a refusal, as OpenAI's and Anthropic's clients read it."""
    status = 413 if isinstance(error, BodyTooLarge) else 503 if cause_of(error) == "busy" else 400
    inner = {"message": str(error), "type": "invalid_request_error", "param": None, "code": status}
    return status, {"type": "error", "message": str(error), "error": inner}


def header_value(chain: Chain) -> str:
    """Return the chain's text, percent-encoded and cut between two characters to fit 1 KB."""
    value = ""
    for character in str(chain)[:_HEADER_BYTES]:
        if len(value) + len(encoded := quote(character, safe="(),=")) > _HEADER_BYTES:
            break
        value += encoded
    return value
