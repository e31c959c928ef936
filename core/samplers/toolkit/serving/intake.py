"""How a request to a server becomes a chain.

A request has *fields*, the sampling parameters that the engine knows itself, and *settings*, the
keys that only we know. Chain text replaces the fields. Flat settings take them in.
"""

from __future__ import annotations

import collections
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from samplers import limits
from samplers.chain import Chain, Sampler
from samplers.chain.cache import BoundedCache
from samplers.chain.parser import size_of
from samplers.chain.registry import known_samplers
from samplers.chain.sampler import with_parts
from samplers.errors import Cause, Refusal, SamplerError, is_passing
from samplers.primitives import GREEDY_BELOW
from samplers.settings.json_text import check_nesting
from samplers.settings.lookup import Settings
from samplers.settings.table import ALLOWED_IDS, TEMPERATURE
from samplers.toolkit.serving.folding import Flat, fold, overlaid, present, server_dialect
from samplers.toolkit.serving.policy import Policy
from samplers.toolkit.serving.presets import Presets, Spec
from samplers.toolkit.serving.refusals import cause_of
from samplers.toolkit.serving.variants import as_greedy

NEUTRAL: Mapping[str, float] = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
"""The fields, at the values that leave a chain's result alone."""

CONSTRAINTS = "json_schema", "grammar"  # llama.cpp's fields, each named as the rule that it gives
# These also act beside chain text, as an engine's own fields do.
_BESIDE_CHAIN_TEXT = (
    *("logit_bias", "bad_words", "allowed_token_ids", "min_tokens"),
    *("banned_strings", "banned_tokens", "send_banned_tokens"),
)
_MOST_BYTES = 4 * limits.TEXT_BYTES  # of a request's settings, with JSON's escapes


class Admission(NamedTuple):
    """The chain that a request is to run."""

    chain: Chain
    presets: tuple[str, ...]  # those that went into it
    charged: tuple[Sampler, ...]  # the samplers that count towards `max_cost`


class _Refused(NamedTuple):
    message: str
    cause: Cause


class Intake:
    """Turns a server's requests into chains.

    `truncation` is the engine's own order of its three truncations, such as "top_k top_p min_p".
    The other arguments are the keys of the operator's config.
    """

    def __init__(
        self,
        truncation: str,
        presets: Any = None,
        default: Any = None,
        require: Any = None,
        **policy: Any,
    ) -> None:
        self._dialect, self.policy = server_dialect(truncation), Policy(**policy)
        self.presets = known = Presets(self._dialect, presets)
        self._default = known.configured("The default", default) if default else None
        self.default = self._default and known.chain_of(self._default)
        required = {} if require is None else require
        self.required = known.chain_of(known.configured("The require chain", required))
        if isinstance(self.default, Chain):
            self._with_required(self.default)  # or every plain request would be refused
        # One request comes many times: for each prompt, each sample and each preemption.
        self._answers: BoundedCache[list[Admission | _Refused | None]]
        self._answers = BoundedCache(limits.CACHE_BYTES)

    @property
    def configured(self) -> dict[str, Chain]:
        """Return the operator's chains by their place in the config, to be tried at start-up."""
        presets = {f"preset {name}": chain for name, chain in self.presets.chains.items()}
        return {**presets, "default": self.default or Chain(), "require": self.required}

    def admit(
        self,
        settings: Flat,
        fields: Flat,
        model_fields: Flat | None = None,
        takes_default: bool = False,
    ) -> Admission | None:
        """Return the whole of a request's sampling, or None if that is left to the engine.

        `model_fields` are the model's defaults, if the engine has not yet put them in `fields`.
        """
        if settings == {} and not (self.required or self.policy.limits_names or self._default):
            return None
        texts = tuple(map(_as_json, (settings, fields, model_fields or {})))
        if (found := self._answers.get((texts, takes_default))) is None:
            found = [self._answer(texts, takes_default)]
            size = 2 * size_of(found[0].chain) if isinstance(found[0], Admission) else 0
            self._answers.put((texts, takes_default), found, size + sum(map(len, texts)))
        if isinstance(answer := found[0], _Refused):
            raise Refusal(*answer)
        return answer

    def chain_for(self, *request: Any, **options: Any) -> Chain | None:
        """Return only the chain of what `admit` gives."""
        return (admission := self.admit(*request, **options)) and admission.chain

    def _answer(self, texts: Iterable[str], takes_default: bool) -> Admission | _Refused | None:
        try:
            for text in texts:  # what could just be written may be too deep to read or print
                check_nesting(text)
            settings, fields, model_fields = (present(json.loads(text)) for text in texts)
            return self._admit(settings, fields, model_fields, takes_default)
        except SamplerError as error:
            if is_passing(error):
                raise
            return _Refused(str(error), cause_of(error))

    def _admit(
        self, settings: dict[str, Any], fields: Flat, model_fields: Flat, takes_default: bool
    ) -> Admission | None:
        constraints = {name: settings.pop(name) for name in CONSTRAINTS if name in settings}
        self.policy.check_names(constraints)
        if Settings(settings).find(ALLOWED_IDS):
            self.policy.check_allowed_ids()
        is_default = takes_default and self._yields_to_default(settings, fields)
        spec = (is_default and self._default) or self.presets.read(settings.pop("samplers", ""))
        has_chain = isinstance(spec.value, Chain) or bool(spec.value)
        asks = has_chain or constraints or settings.keys() - {"api_type"}
        if not (asks or self.required or self.policy.limits_names):
            return None
        chain, exempt = self._asked_for(spec, is_default, settings, fields, model_fields)
        if constraints:
            rules: Mapping[str, Any] = known_samplers()
            chain = Chain(*(rules[name](one) for name, one in constraints.items()), chain)
        chain, charged = self._judged(chain, exempt)
        if not (asks or self.required):
            return None
        return Admission(self._with_required(chain), spec.presets, charged)

    def _yields_to_default(self, settings: Flat, fields: Flat) -> bool:
        """Return whether the server's default chain applies to a request.

        A request overrides flat default settings key by key. A default of chain text is not used if
        the request sets any sampling field.
        """
        if self._default is None or "samplers" in settings:
            return False
        is_silent = not (fields or settings.keys() - {"api_type"})
        return is_silent or not isinstance(self._default.value, Chain)

    def _asked_for(
        self, spec: Spec, is_default: bool, settings: Flat, fields: Flat, model_fields: Flat
    ) -> tuple[Chain, list[Chain]]:
        """Return the request's chain, and the operator's chains that are part of it."""
        if not isinstance(spec.value, Chain):
            operators = spec.value if is_default or spec.presets else {}
            chain = fold(self._dialect, model_fields, spec.value, fields, settings)
            return chain, [fold(self._dialect, model_fields, operators)]
        chain = spec.value
        exempt = [chain] if is_default else [self.presets.chains[name] for name in spec.presets]
        if beside := {key: settings[key] for key in _BESIDE_CHAIN_TEXT if key in settings}:
            chain = fold(self._dialect, beside) | chain
        is_greedy = Settings(overlaid(fields, settings)).get(TEMPERATURE, 1) < GREEDY_BELOW
        return as_greedy(chain) if is_greedy else chain, exempt

    def _judged(self, chain: Chain, exempt: list[Chain]) -> tuple[Chain, tuple[Sampler, ...]]:
        """Hold a chain to the policy. Return it with its effort bounded, and what it pays for."""
        is_own = _is_outside(chain, exempt)
        own = [sampler for sampler, flag in zip(chain, is_own, strict=True) if flag]
        self.policy.check_names(sampler.text_name for sampler in with_parts(own))
        for sampler in with_parts(own):
            sampler.check_on_server()
        # Only one preset is free, or a request could pile them up.
        charged = tuple(
            s for s, flag in zip(chain, _is_outside(chain, exempt[:1]), strict=True) if flag
        )
        self.policy.check_cost(charged)
        bounded = [
            self.policy.bounded(s) if flag else s for s, flag in zip(chain, is_own, strict=True)
        ]
        return chain if bounded == list(chain) else Chain(*bounded), charged

    def _with_required(self, chain: Chain) -> Chain:
        if not self.required:
            return chain
        last = [sampler for sampler in self.required if _draws(Chain(sampler))]
        own = (one for one in chain if one not in last)  # a preset may have the same ending
        try:
            return Chain(*(one for one in self.required if one not in last), *own, *last)
        except SamplerError as error:
            rivals = [one.text_name for one in chain if last and _draws(Chain(one))]
            reason = f"Only one sampler can draw. Leave out {rivals[0]}." if rivals else error
            raise Refusal(
                f"This server adds {self.required!s:.200} to every request, and that does not fit "
                f"the chain {chain!s:.200}. {reason}"
            ) from None


def _draws(chain: Chain) -> bool:
    return chain.has_memory or chain.has_watermark


def _is_outside(chain: Chain, parts: Iterable[Chain]) -> list[bool]:
    """Return for each sampler whether the parts lack it. Each of theirs is matched only once."""
    left = collections.Counter(str(sampler) for part in parts for sampler in part)
    flags = []
    for text in map(str, chain):
        flags.append(left[text] <= 0)
        left[text] -= 1
    return flags


def _as_json(flat: Flat) -> str:
    try:
        text = json.dumps(flat)
    except (TypeError, ValueError, RecursionError) as error:
        raise SamplerError(f"Settings must be plain JSON values: {error}") from None
    if len(text) > _MOST_BYTES:
        raise Refusal(
            f"A request's settings may have at most {_MOST_BYTES} bytes as JSON, and a chain at "
            f"most {limits.TEXT_BYTES} bytes of text.",
            "too_large",
        )
    return text
