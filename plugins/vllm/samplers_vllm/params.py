"""Sends a chain to the workers as text in `SamplingParams`, with vLLM's sampling switched off."""

from __future__ import annotations

import functools
import hmac
import secrets
from typing import Any

from vllm import SamplingParams

from samplers import Chain, ChainLike, SamplerError, parse
from samplers.toolkit.serving import (
    NEUTRAL,
    Config,
    Front,
    Intake,
    already_checked,
    as_greedy,
    asgi,
    check_sole_constraint,
    is_setting,
)

TRUNCATION = "min_p top_k top_p"

_ENGINE_FIELDS = "logit_bias", "bad_words", "min_tokens", "stop_token_ids"
# Marks a temperature of 0 as ours, for when vLLM checks one object again for the next prompt.
_ARGMAX = "samplers_argmax"
# Shows that this process has admitted a chain, or built it for its own program.
_SIGNATURE, _SIGNING_KEY = "samplers_seal", secrets.token_bytes(16)

front: Front | None = None  # the middleware's, if the server has that
_unbounded = Intake(TRUNCATION, max_cost=None, is_trusted=True)
_in_worker = Intake(TRUNCATION, max_cost=None, is_trusted=True)


def sampling_params(chain: ChainLike, **kwargs: Any) -> SamplingParams:
    """Return `SamplingParams(**kwargs)` for `LLM.generate`, with `chain` as the only sampling.

    `temperature=0` keeps the chain's edits and takes the best token. Any other temperature, penalty
    or truncation belongs in the chain.
    """
    chain = parse(chain)
    if kwargs.get("temperature") == 0:
        chain = as_greedy(chain)
        del kwargs["temperature"]
    for name in NEUTRAL:
        if kwargs.get(name, NEUTRAL[name]) != NEUTRAL[name]:
            raise SamplerError(
                f"The chain is the whole of sampling, so {name}= would have no effect. "
                f"Add {name}({kwargs[name]!r:.40}) to the chain."
            )
    params = SamplingParams(**kwargs)
    _set_chain(params, chain)
    return params


def take_over(params: SamplingParams) -> None:
    """Replace the request's sampling parameters with its chain, if it asks for one."""
    given = params.extra_args or {}
    is_signed = _SIGNATURE in given and given[_SIGNATURE] == _signature_of(
        str(given.get("samplers"))
    )
    is_admitted = is_signed and sum(map(is_setting, given)) == 1
    if is_admitted:
        chain = _unbounded.chain_for(_settings(params), _fields(params))
    elif front is None:
        chain = _configured().chain_for(_settings(params), _fields(params))
    else:
        chain = None if asgi.current_exchange().is_read else _admit(front, params)
    if chain is not None:
        _set_chain(params, chain)


def sealed(chain: Chain) -> dict[str, str]:
    """Return `extra_args` that carry the chain, signed to show that it has passed the policy."""
    return {"samplers": str(chain), _SIGNATURE: _signature_of(str(chain))}


def chain_to_run(params: SamplingParams) -> Chain | None:
    """Return the request's chain in a worker, where the request can no longer be changed."""
    with already_checked():
        chain = _in_worker.chain_for(_settings(params), _fields(params))
    if chain is not None and _fields(params) != NEUTRAL:
        raise SamplerError(
            "vLLM's own sampling is still on, because the front end did not call validate_params. "
            "Use vLLM's Python front end."
        )
    return chain


def _signature_of(text: str) -> str:
    return hmac.new(_SIGNING_KEY, text.encode(errors="replace"), "sha256").hexdigest()


@functools.cache
def _configured() -> Intake:
    return Config.from_environment().intake(TRUNCATION)


def _admit(front: Front, params: SamplingParams) -> Chain | None:
    """Apply the operator's config to a request from a route that the middleware does not read."""
    body = {name: getattr(params, name) for name in _ENGINE_FIELDS}
    body["structured_outputs"] = params.structured_outputs and vars(params.structured_outputs)
    with front.counting() as admitted:
        front.check_engines_part(body)
        if (admission := front.admit_filled(_settings(params), _fields(params), False)) is None:
            return None
        front.check(admission.chain, {"watermarking": getattr(params, "watermarking", None)})
        front.prepare(admission, front.end_tokens_for(body))
        admitted.append(admission)
    return admission.chain


def _settings(params: SamplingParams) -> dict[str, Any]:
    return {key: value for key, value in (params.extra_args or {}).items() if is_setting(key)}


def _fields(params: SamplingParams) -> dict[str, Any]:
    fields = {name: getattr(params, name) for name in NEUTRAL}
    if _ARGMAX in (params.extra_args or ()) and params.temperature == 0:
        fields["temperature"] = NEUTRAL["temperature"]
    return fields


def _set_chain(params: SamplingParams, chain: Chain) -> None:
    if params.structured_outputs is not None:
        check_sole_constraint(chain, "structured_outputs (or response_format, or tool_choice)")
    # A new dict, since vLLM gives the same one to every prompt of a request.
    given = params.extra_args or {}
    others = {key: given[key] for key in given if not is_setting(key) and key != _ARGMAX}
    params.extra_args = {**others, **sealed(chain)}
    for name, value in NEUTRAL.items():
        setattr(params, name, value)
    # vLLM would break ties at random. It refuses to be greedy for several samples.
    if chain.greedy and params.n == 1:
        params.temperature, params.extra_args[_ARGMAX] = 0.0, 1
