"""A server's presets, and what a value of `samplers` stands for among them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from samplers.chain import Chain
from samplers.chain.parser import parse_text
from samplers.chain.sampler import with_parts
from samplers.chain.syntax import split_steps
from samplers.errors import SamplerError, quote, suggestion
from samplers.reading import load, settings_in_text
from samplers.settings.dialects import Dialect
from samplers.toolkit.serving.folding import Flat, fold, is_an_order


class Spec(NamedTuple):
    """A chain, or flat settings to which a request's fields are still to be added."""

    value: Chain | Flat
    presets: tuple[str, ...] = ()  # those that it names, in order


class Presets:
    """A server's named presets.

    Each is chain text, flat settings, or `{"file": path}`, and may use those before it.
    """

    def __init__(self, dialect: Dialect, given: Any) -> None:
        if not isinstance(given, Mapping | None):
            raise SamplerError(f"presets must map names to chains; got {quote(given)}.")
        self._dialect, self._values = dialect, dict[str, Chain | Flat]()
        self.chains: dict[str, Chain] = {}
        for name, value in (given or {}).items():
            if not isinstance(name, str):
                raise SamplerError(f"presets must have text as names; got {quote(name)}.")
            spec = self.configured(f"The preset {quote(name)}", value)
            self._values[name], self.chains[name] = spec.value, self.chain_of(spec)

    def configured(self, what: str, value: Any) -> Spec:
        """Read a value of the operator's. `what` names its place in an error."""
        try:
            if not isinstance(value, str | Mapping):
                raise SamplerError(f"it must be chain text or flat settings; got {quote(value)}.")
            if isinstance(value, Mapping) and "file" in value:
                spec = Spec(load(value["file"], value.get("dialect")))
            else:
                spec = self.read(value)
            for sampler in with_parts(self.chain_of(spec)):
                sampler.check_on_server()
        except SamplerError as error:
            raise SamplerError(f"{what}: {error}") from None
        return spec

    def chain_of(self, spec: Spec) -> Chain:
        """Return the chain that a spec gives by itself."""
        return spec.value if isinstance(spec.value, Chain) else fold(self._dialect, spec.value)

    def read(self, value: Any) -> Spec:
        """Read what stands under `samplers`: a preset, chain text, settings, or an order."""
        if isinstance(value, Mapping):
            return Spec(value)
        if isinstance(value, str):
            if value in self._values:
                return Spec(self._values[value], (value,))
            if (settings := settings_in_text(value)) is not None:
                return Spec(settings)
            if "(" in value or "|" in value:
                return self._read_text(value)
            if not value.strip():
                return Spec({})
        if not is_an_order(value):
            raise self._unknown(value)
        return Spec({"samplers": value})

    def _read_text(self, text: str) -> Spec:
        steps = split_steps(text) if self.chains else []
        for step in steps:
            if step.isidentifier() and step not in self.chains:
                raise self._unknown(step)
        if self.chains.keys().isdisjoint(steps):
            return Spec(parse_text(text))
        parts: list[Chain] = []
        for is_named, run in itertools.groupby(steps, self.chains.__contains__):
            texts = list(run)
            parts += [self.chains[t] for t in texts] if is_named else [parse_text("|".join(texts))]
        return Spec(Chain(*parts), tuple(step for step in steps if step in self.chains))

    def _unknown(self, value: Any) -> SamplerError:
        return SamplerError(
            "samplers must be chain text, such as 'min_p(0.05)', a preset's name or "
            f"llama.cpp's order; got {quote(value)}.{suggestion(value, self.chains)} "
            f"This server's presets: {', '.join(self.chains) or 'none'}."
        )
