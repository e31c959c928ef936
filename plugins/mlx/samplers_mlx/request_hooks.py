"""Makes the sampler and processors of one request to the server, so that no step can raise."""

from __future__ import annotations

import logging
import math
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

import mlx.core as mx
from mlx_lm.sample_utils import make_logits_processors
from mlx_lm.server import _make_logits_processors, _make_sampler

from samplers import SamplerError
from samplers.toolkit.serving import metrics
from samplers_mlx.generation import Generation

_log = logging.getLogger("samplers")


class Hooks(NamedTuple):
    """Holds the functions that mlx-lm calls at each step of a request."""

    sampler: Callable[[Any], Any]
    processors: list[Callable[[Any, Any], Any]]


def plain_hooks(args: Any, tokenizer: Any, width: int) -> Hooks:
    """Return mlx-lm's own hooks after a trial, since they check their arguments only in a step."""
    _check_bias(args.logits.logit_bias, width)
    if args.seed is not None and not 0 <= args.seed < 2**64:
        raise SamplerError("seed must be an integer from 0 to 2**64 - 1.")
    hooks = Hooks(_make_sampler(args, tokenizer), _make_logits_processors(args))
    logits = mx.zeros((1, width))
    try:
        for processor in hooks.processors:
            logits = processor(mx.array([0]), logits)
        mx.eval(hooks.sampler(logits))
    except Exception:
        # A compiled function that raises leaves a placeholder in the generator that all share.
        mx.random.seed(secrets.randbits(64))
        raise
    return hooks


def chain_hooks(generation: Generation, args: Any, width: int) -> Hooks:
    """Return hooks that apply the request's `logit_bias` and then its chain."""
    _check_bias(args.logits.logit_bias, width)
    guarded = _Guarded(generation)
    return Hooks(guarded.draw, [*make_logits_processors(args.logits.logit_bias), guarded.process])


def _check_bias(biases: dict[int, float] | None, width: int) -> None:
    """Refuse a NaN bias, or a token id for which MLX would write outside the logits."""
    for token, bias in (biases or {}).items():
        if not 0 <= token < width or math.isnan(bias):
            raise SamplerError(
                f"logit_bias must map ids from 0 to {width - 1} to numbers; got {token}: {bias}."
            )


class _Guarded:
    """Ends its own request if the chain fails. An exception would end the whole batch."""

    def __init__(self, generation: Generation) -> None:
        self._generation, self._has_failed = generation, False

    def process(self, tokens: Any, logits: Any) -> Any:
        result = self._tried(self._generation.process, tokens, logits)
        return logits if result is None else result

    def draw(self, logprobs: Any) -> Any:
        token = self._tried(self._generation.draw, logprobs)
        if token is None:
            return mx.array([min(self._generation.end_tokens or [0])], mx.uint32)
        return token

    def _tried(self, hook: Callable[..., Any], *arrays: Any) -> Any:
        if self._has_failed:
            return None
        try:
            return hook(*arrays)
        except Exception:
            _log.exception("A chain failed, so its request ends here.")
            metrics.count_early_ending("chain_failed")
            self._has_failed = True
            return None
