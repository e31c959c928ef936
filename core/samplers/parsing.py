"""`parse`: from any way of writing a chain to a `Chain`."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from samplers import hooks, limits
from samplers.chain import Chain, Sampler
from samplers.errors import SamplerError, quote, suggestion
from samplers.text import Call, read_calls

ChainLike = Chain | Sampler | str | Mapping[str, Any] | None

_BYTE_ORDER_MARK = "\ufeff"  # left in a file that was read as plain UTF-8


def parse(spec: ChainLike, dialect: str | None = None) -> Chain:
    """The chain that `spec` stands for.

    `spec` is chain text, flat settings as a mapping or as JSON text, a sampler or a chain.
    `None` and the empty text are the empty chain. `dialect` names the tool that flat settings
    were written for; without it, their keys decide.
    """
    if isinstance(spec, str) and (settings := settings_in_text(spec)) is not None:
        spec = settings
    if isinstance(spec, Mapping) or dialect is not None:
        # Only those who use settings pay for these imports.
        from samplers.settings.dialects import find_dialect
        from samplers.settings.reader import read_settings

        chosen = None if dialect is None else find_dialect(dialect)
        if isinstance(spec, Mapping):
            reading = read_settings(spec, chosen)
            warn_caller(reading.warnings)
            return reading.chain
    if isinstance(spec, Chain):
        return spec
    if spec is None or isinstance(spec, Sampler):
        return Chain() if spec is None else Chain(spec)
    if isinstance(spec, str):
        return parse_text(spec)
    raise SamplerError(
        f"Expected a chain, a sampler, chain text or a mapping of settings; got {quote(spec)}."
    )


def settings_in_text(text: str) -> dict[str, Any] | None:
    """The flat settings that `text` holds as JSON, or None if it is chain text."""
    text = text.removeprefix(_BYTE_ORDER_MARK)
    if not text.lstrip().startswith("{"):
        return None
    if len(text[: limits.TEXT_BYTES + 1].encode(errors="replace")) > limits.TEXT_BYTES:
        raise SamplerError(f"Settings may have at most {limits.TEXT_BYTES} bytes of text.")
    from samplers.settings.json_text import read_json

    return read_json(text)


def warn_caller(messages: Iterable[str]) -> None:
    """Warn at the first line outside the library: settings also come in by `Batch` and adapters."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("samplers.", "samplers_")):
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, stacklevel=level)


def parse_text(text: str) -> Chain:
    calls = read_calls(text.removeprefix(_BYTE_ORDER_MARK))
    if len(calls) > limits.SAMPLERS:
        raise SamplerError(f"A chain may have at most {limits.SAMPLERS} samplers.")
    known = hooks.samplers()
    if sum(known[call.name]._is_grammar for call in calls if call.name in known) > 1:
        raise SamplerError("A chain may have only one grammar.")
    return Chain(*map(_build, calls))


def _build(call: Call) -> Sampler:
    known = hooks.samplers()
    if call.name not in known:
        raise SamplerError(
            f"Unknown sampler {quote(call.name)}.{suggestion(call.name, known)} "
            "`samplers list` shows them all."
        )
    return known[call.name](*call.args, **call.kwargs)
