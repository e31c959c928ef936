"""`parse` and `load`: from any way of writing a chain to a `Chain`."""

from __future__ import annotations

import inspect
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from samplers import limits
from samplers.chain import Chain, Sampler
from samplers.chain.parser import BYTE_ORDER_MARK, parse_text
from samplers.errors import SamplerError, quote

if TYPE_CHECKING:
    from samplers.settings.dialects import Dialect
    from samplers.settings.reader import Reading

ChainLike = Chain | Sampler | str | Mapping[str, Any] | None

_CHAIN_START = re.compile(r"\ufeff?\s*(?:\w+\s*\(|\Z)")


def parse(spec: ChainLike, dialect: str | None = None) -> Chain:
    """Return the chain that `spec` describes.

    `spec` is chain text, flat settings as a mapping or as JSON text, a sampler or a chain.
    Settings may also be in another form, such as `--temp 0.7 --top-k 40` or `min_p=0.05`.
    `None` and the empty text are the empty chain. `dialect` names the tool that flat settings
    were written for; without it, their keys decide.
    """
    is_other_text = isinstance(spec, str) and not is_chain_text(spec)
    if is_other_text or isinstance(spec, Mapping) or dialect is not None:
        # Only those who use settings pay for these imports.
        from samplers.settings.dialects import find_dialect
        from samplers.settings.forms import read_document

        chosen = None if dialect is None else find_dialect(dialect)
        if isinstance(spec, str | Mapping):
            reading = (
                read_typed(spec, chosen) if isinstance(spec, str) else read_document(spec, chosen)
            )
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


def load(path: str | os.PathLike[str], dialect: str | None = None) -> Chain:
    """Return the chain that a preset file's own tool would run.

    The file holds chain text, or settings as JSON, as YAML or in a tool's own form, such as a
    Modelfile. `models.ini#name` chooses one model of several. `dialect` names the tool; without
    it, the keys and the file's name decide. Whatever is on but left out is named in a warning.
    """
    # Only those who read settings pay for these imports.
    from samplers.settings.dialects import find_dialect
    from samplers.settings.files import read_file

    reading = read_file(path, None if dialect is None else find_dialect(dialect))
    warn_caller(reading.warnings)
    return reading.chain


def is_chain_text(text: str) -> bool:
    """Return whether `text` is blank or starts as a chain does."""
    return _CHAIN_START.match(text) is not None


def read_typed(text: str, dialect: Dialect | None) -> Reading:
    """Read text that a user passed in place of a file, in whichever form it is."""
    from samplers.settings.files import read_other_text
    from samplers.settings.forms import read_document
    from samplers.settings.reader import Reading

    if is_chain_text(text):
        return Reading(parse_text(text))
    if (settings := settings_in_text(text)) is not None:
        return read_document(settings, dialect)
    _check_size(text)
    return read_other_text(text, dialect)


def settings_in_text(text: str) -> dict[str, Any] | None:
    """Return the flat settings that `text` holds as JSON, or None if it is chain text."""
    text = text.removeprefix(BYTE_ORDER_MARK)
    if not text.lstrip().startswith("{"):
        return None
    _check_size(text)
    from samplers.settings.json_text import read_json

    return read_json(text)


def _check_size(text: str) -> None:
    if len(text[: limits.TEXT_BYTES + 1].encode(errors="replace")) > limits.TEXT_BYTES:
        raise SamplerError(f"Settings may have at most {limits.TEXT_BYTES} bytes of text.")


def warn_caller(messages: Iterable[str]) -> None:
    """Warn at the first line outside the library: settings also come in by `Batch` and adapters."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("samplers.", "samplers_")):
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, stacklevel=level)
