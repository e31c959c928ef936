"""How a request to a server becomes a chain.

A request has *fields*, the sampling parameters that the engine knows itself, and *settings*, the
keys that only we know. Chain text replaces the fields. Flat settings take them in.
"""

from __future__ import annotations

import dataclasses
import json
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from samplers import limits
from samplers.chain import Chain
from samplers.chain.cache import BoundedCache
from samplers.chain.parser import parse_text, size_of
from samplers.errors import SamplerError, is_passing, quote, suggestion
from samplers.primitives import GREEDY_BELOW
from samplers.reading import settings_in_text
from samplers.settings.detection import detect
from samplers.settings.dialects import NATIVE, Dialect, Order, all_dialects
from samplers.settings.json_text import check_nesting
from samplers.settings.lookup import Settings
from samplers.settings.order import run_order
from samplers.settings.reader import read_settings
from samplers.settings.table import NAMES, SYNONYMS, TEMPERATURE
from samplers.toolkit.serving.budget import Budget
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

_Flat = Mapping[str, Any]

_ORDER_KEYS = "samplers sampler_priority sampler_order"
_SETTINGS = NAMES | {"dialect", "api_type", "temperature_last", *_ORDER_KEYS.split()}
_log = logging.getLogger("samplers")
_MOST_BYTES = 4 * limits.TEXT_BYTES  # of a request's settings, with JSON's escapes
_FEWEST_LETTERS = 5  # in llama.cpp's order as one word; a shorter one is more likely a mistake


def is_setting(key: object) -> bool:
    return isinstance(key, str) and key.strip().lower() in _SETTINGS


class Intake:
    """One server's way from a request to its chain.

    `truncation` is the engine's own order of `top_k`, `top_p` and `min_p`. `presets` maps names to
    chain text or flat settings, and `default` is either of those or a preset's name.
    `max_cost` bounds what a request's own samplers may cost; None is no bound.
    """

    def __init__(
        self,
        truncation: str,
        presets: Any = None,
        default: Any = None,
        max_cost: Any = limits.MAX_COST,
    ) -> None:
        self._dialect = _server_dialect(truncation)
        # One request comes many times: for each prompt, each sample and each preemption.
        self._answers: BoundedCache[list[Chain | str | None]] = BoundedCache(limits.CACHE_BYTES)
        if not isinstance(presets, Mapping | None):
            raise SamplerError(f"presets must map names to chains; got {quote(presets)}.")
        self._presets: dict[str, Chain | _Flat] = {}
        self._presets = {
            name: self._configured(f"The preset {quote(name)}", spec)
            for name, spec in (presets or {}).items()
        }
        self._default = self._configured("The default", default) if default else None
        self._budget = Budget(max_cost, self.configured)

    def chain_for(
        self, settings: _Flat, fields: _Flat, model_fields: _Flat | None = None
    ) -> Chain | None:
        """The whole of a request's sampling, or None if it asks nothing of us.

        `model_fields` are the model's defaults, if the engine has not yet put them in `fields`.
        """
        request = tuple(map(_as_json, (settings, fields, model_fields or {})))
        if (found := self._answers.get(request)) is None:
            found = [self._chain_or_refusal(*request)]
            size = size_of(found[0]) if isinstance(found[0], Chain) else 0
            self._answers.put(request, found, size + sum(map(len, request)))
        if isinstance(answer := found[0], str):
            raise SamplerError(answer)
        return answer

    def check_cost(self, chain: Chain, end_tokens: Iterable[int]) -> None:
        """Refuse a chain that `chain_for` gave, if a request's end tokens make it too costly."""
        self._budget.check(chain, end_tokens)

    def default_for(self, settings: _Flat, fields: _Flat) -> str | _Flat | None:
        """What to put under `samplers` for a request that has nothing there, if anything.

        Flat settings yield key by key. Chain text has no keys, so it yields as a whole.
        """
        settings, fields = _present(settings), _present(fields)
        if "samplers" in settings:
            return None
        if isinstance(self._default, Chain):
            return None if fields or settings.keys() - {"api_type"} else str(self._default)
        return self._default

    @property
    def configured(self) -> list[Chain]:
        """The chains of the presets and the default, for a server to try as it starts."""
        specs = [*self._presets.values(), self._default or {}]
        return [spec if isinstance(spec, Chain) else self._fold(spec) for spec in specs]

    def _chain_or_refusal(self, *request: str) -> Chain | str | None:
        try:
            for text in request:  # what could just be written may be too deep to read or print
                check_nesting(text)
            chain = self._chain(*(_present(json.loads(text)) for text in request))
            for sampler in chain or ():
                sampler.check_on_server()
            return chain and self._budget.fitted(chain)
        except SamplerError as error:
            if is_passing(error):
                raise
            return str(error)

    def _chain(self, settings: dict[str, Any], fields: _Flat, model_fields: _Flat) -> Chain | None:
        spec = self._read(settings.pop("samplers", ""))
        if isinstance(spec, Chain):
            if "logit_bias" in settings:  # it acts beside chain text, as the engine's own does
                spec = self._fold({"logit_bias": settings["logit_bias"]}) | spec
            temperature = Settings(_overlaid(fields, settings)).get(TEMPERATURE, 1)
            return as_greedy(spec) if temperature < GREEDY_BELOW else spec
        if not spec and not settings.keys() - {"api_type"}:
            return None
        return self._fold(model_fields, spec, fields, settings)

    def _configured(self, what: str, spec: Any) -> Chain | _Flat:
        try:
            if not isinstance(spec, str | Mapping):
                raise SamplerError(f"it must be chain text or flat settings; got {quote(spec)}.")
            found = self._read(spec)
            for sampler in found if isinstance(found, Chain) else self._fold(found):
                sampler.check_on_server()
        except SamplerError as error:
            raise SamplerError(f"{what}: {error}") from None
        return found

    def _read(self, value: Any) -> Chain | _Flat:
        """What stands under `samplers`: a preset, chain text, settings, or llama.cpp's order."""
        if isinstance(value, Mapping):
            return value
        if isinstance(value, str):
            if value in self._presets:
                return self._presets[value]
            if (settings := settings_in_text(value)) is not None:
                return settings
            if "(" in value:
                return parse_text(value)
            if not value.strip():
                return {}
        if not _is_an_order(value):
            raise SamplerError(
                "samplers must be chain text, such as 'min_p(0.05)', a preset's name or "
                f"llama.cpp's order; got {quote(value)}.{suggestion(value, self._presets)} "
                f"This server's presets: {', '.join(self._presets) or 'none'}."
            )
        return {"samplers": value}

    def _fold(self, *layers: _Flat) -> Chain:
        """The chain of flat settings, of which later ones win."""
        flat: _Flat = {}
        for layer in layers:
            flat = _overlaid(flat, layer)
        dialect = None if _names_a_tool(Settings(flat)) else self._dialect
        reading = read_settings(flat, dialect)
        for warning in reading.warnings:
            _log.info("In a request's settings: %s", warning)
        return reading.chain


def _as_json(flat: _Flat) -> str:
    try:
        text = json.dumps(flat)
    except (TypeError, ValueError, RecursionError) as error:
        raise SamplerError(f"Settings must be plain JSON values: {error}") from None
    if len(text) > _MOST_BYTES:
        raise SamplerError(
            f"A request's settings may have at most {_MOST_BYTES} bytes as JSON, and a chain at "
            f"most {limits.TEXT_BYTES} bytes of text."
        )
    return text


def _server_dialect(truncation: str) -> Dialect:
    """What the engine runs itself keeps its order, so that a setting changes only its own part."""
    native = NATIVE.order.default.split()
    edits = native[: native.index("no_repeat_ngram") + 1]
    temperatures = "temperature dynamic_temperature"
    leading = [*edits, *temperatures.split(), *truncation.split()]
    draws = "mirostat adaptive_p"
    rest = [name for name in native if name not in [*leading, *draws.split()]]
    order = Order(" ".join([*leading, *rest]), after=draws, temperature_last=temperatures)
    return dataclasses.replace(NATIVE, order=order)


def _is_an_order(value: Any) -> bool:
    order = Settings({"samplers": value})
    unknown = run_order(order, detect(order, "").order).unknown
    if isinstance(value, list):  # like llama.cpp, pass over what only its other releases know
        if any("(" in str(name) for name in value):
            return False  # it is chain text in pieces
        return not unknown or len(unknown) < len(value)
    word = str(value).strip()
    is_letters = word.isalpha() and len(set(word)) == len(word) >= _FEWEST_LETTERS
    return not unknown and (is_letters or ";" in word or "," in word)


def _names_a_tool(settings: Settings) -> bool:
    tools = {name for tool in all_dialects().values() for name in (tool.name, tool.api_type)} - {""}
    return settings.has(f"dialect {_ORDER_KEYS}") or any(
        entry.name == "api_type" and str(entry.value).strip().lower() in tools for entry in settings
    )


def _present(flat: _Flat) -> dict[str, Any]:
    return {entry.name: entry.value for entry in Settings(flat)}


def _overlaid(below: _Flat, above: _Flat) -> dict[str, Any]:
    merged, above = dict(below), _present(above)
    for name, value in above.items():
        merged.update((other, value) for other in SYNONYMS.get(name, ()) if other in below)
    return merged | above
