"""Reads the body of a request to `mlx_lm.server`, and refuses chains that it cannot run."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from samplers import Chain, SamplerError
from samplers.toolkit import checked_seed, refuse_memory
from samplers.toolkit.serving import Body, Config, Front, Refusal

_PENALTIES = "repetition", "presence", "frequency"
_INTEGERS = (
    *("max_tokens", "max_completion_tokens", "top_k", "top_logprobs", "seed", "num_draft_tokens"),
    *(f"{kind}_context_size" for kind in _PENALTIES),
)


class MlxFront(Front):
    """Reads request bodies for a server that was started with the command-line `options`."""

    truncation = "top_p min_p top_k"
    routes = (*Front.routes, "/chat/completions")

    def __init__(self, config: Config, tokenizer: Any, options: Any) -> None:
        self._has_drafts = options.draft_model is not None
        defaults = {name: getattr(options, name) for name in self.truncation.split()}
        defaults["top_p"] = defaults["top_p"] or 1.0  # to mlx-lm, 0 is off
        defaults["temperature"] = options.temp
        super().__init__(config, tokenizer, defaults, tokenizer.eos_token_ids)

    def end_tokens_for(self, body: Body) -> list[int]:
        return super().end_tokens_for({})  # mlx-lm ignores stop_token_ids

    def translated(self, body: Body, path: str) -> Body:
        if body.get("repetition_penalty") == 0:  # to mlx-lm, that is off
            del body["repetition_penalty"]
        if body.get("max_tokens", 0) is None:  # OpenAI's clients may send null for the default
            del body["max_tokens"]
        if not isinstance(body.get("messages", []), list):
            raise SamplerError("messages must be a list.")
        if body.get("seed") == -1:  # llama.cpp's clients send it for no seed
            del body["seed"]
        if (wanted := body.pop("response_format", None)) not in (None, {"type": "text"}):
            if body.get("json_schema"):
                raise Refusal("Send only one of json_schema and response_format.")
            body["json_schema"] = _schema_in(wanted)  # mlx-lm would ignore it
        if isinstance(options := body.get("stream_options"), dict):
            body["stream_options"] = {"include_usage": False, **options}  # mlx-lm needs the key
        elif options is not None:
            raise SamplerError("stream_options must be an object.")
        for key in _INTEGERS:  # mlx-lm lets true pass for an integer, and then fails in a step
            if isinstance(body.get(key), bool):
                raise SamplerError(f"{key} must be an integer, not true or false.")
        return body

    def left_to_engine(self, body: Body, path: str) -> Collection[str]:
        return ("logit_bias",)

    def fields_for(self, path: str) -> Mapping[str, Any]:
        return {**self.model_fields, "temperature_last": True}

    def check(self, chain: Chain, body: Body | None) -> None:
        if self._has_drafts:
            refuse_memory([chain], "speculative decoding", "Use a server with no --draft-model")
        if body is None:
            return
        if body.get("seed") is not None:
            checked_seed(body["seed"])
        for kind in _PENALTIES:
            if body.get(f"{kind}_penalty") and f"{kind}_context_size" in body:
                raise Refusal(
                    f"{kind}_context_size does not act in a chain. Leave it out, and write "
                    f"{kind}_penalty(..., window=...) in samplers."
                )


def _schema_in(response_format: Any) -> Any:
    """Return the JSON Schema that OpenAI's `response_format` asks for."""
    match response_format:
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema or "{}"
    raise SamplerError(
        "response_format must have the type text, json_object, or json_schema with a schema."
    )
