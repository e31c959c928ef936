"""Reads what the body of a request asks of the engine itself, in the usual APIs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

Body = dict[str, Any]

# An engine's own fields, and the sampler that does the same.
_CONSTRAINTS = {
    **dict.fromkeys(["json", "json_object", "json_schema"], "json_schema"),
    **dict.fromkeys(["grammar", "ebnf", "structural_tag"], "grammar"),
    "regex": "regex",
    "choice": "choice",
}
_EDITS = {
    "logit_bias": "logit_bias",
    "bad_words": "ban",
    "min_tokens": "min_length",
    "min_new_tokens": "min_length",
}
_TOP_LEVEL = "structured_outputs", "json_schema", "regex", "ebnf"


def samplers_in(body: Mapping[str, Any]) -> Iterator[str]:
    """Yield the name of each sampler whose work the request asks the engine to do."""
    yield from (name for key, name in _EDITS.items() if body.get(key))
    outputs = body.get("structured_outputs")
    kinds = [*map(_type_of, _formats(body).values()), *filter(body.get, _CONSTRAINTS)]
    if isinstance(outputs, Mapping):  # to vLLM, even the empty schema is one
        kinds += [kind for kind, one in outputs.items() if one is not None and one is not False]
    if body.get("tools") and _forces_a_call(body.get("tool_choice")):
        kinds.append("json_schema")  # the engine holds the call to the tool's parameters
    yield from (name for kind, name in _CONSTRAINTS.items() if kind in kinds)


def constraint_in(body: Body) -> str | None:
    """Return the field, if any, with which a request has the engine constrain its output."""
    found = [key for key, one in _formats(body).items() if _type_of(one) not in (None, "text")]
    found += filter(body.get, _TOP_LEVEL)
    if body.get("tools") and _forces_a_call(body.get("tool_choice")):
        found.append("tool_choice")
    return found[0] if found else None


def has_tools(body: Body) -> bool:
    """Return whether the model may call a tool."""
    return bool(body.get("tools")) and _type_of(body.get("tool_choice")) != "none"


def is_openai_bias(biases: Any) -> bool:
    """Return whether a `logit_bias` maps ids to numbers, as every engine takes it."""
    return isinstance(biases, dict) and all(
        token.isdecimal() and _is_number(bias) for token, bias in biases.items()
    )


def has_huge_bias(body: Mapping[str, Any]) -> bool:
    """Return whether the engine is to add a bias outside OpenAI's range of -100 to 100."""
    biases = body.get("logit_bias")
    values = biases.values() if isinstance(biases, Mapping) else ()
    return not all(_is_number(bias) and abs(bias) <= 100 for bias in values)


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


def _formats(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return the output's format from where the responses, messages and chat routes have it."""
    outer = {key: body.get(key) for key in ("text", "output_config")}
    inner = {f"{k}.format": v.get("format") for k, v in outer.items() if isinstance(v, Mapping)}
    return {**inner, "response_format": body.get("response_format")}


def _forces_a_call(choice: Any) -> bool:
    if _type_of(choice) == "allowed_tools":
        return isinstance(choice, Mapping) and choice.get("mode") == "required"
    return _type_of(choice) not in (None, "none", "auto")


def _type_of(value: Any) -> Any:
    return value.get("type") if isinstance(value, Mapping) else value
