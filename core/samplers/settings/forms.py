"""A form is one way of writing settings down, such as a command line. Plugins register them.

A form only makes settings flat. What the keys mean is left to the dialect.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from samplers import hooks
from samplers.errors import SamplerError, quote, suggestion
from samplers.settings.dialects import Dialect
from samplers.settings.reader import Reading, read_settings

_MOST_LISTED = 600  # characters of names in one message
_Part = TypeVar("_Part")


class Source(NamedTuple):
    """Text that a form may recognise."""

    text: str
    file_name: str = ""  # in lower case; empty for text that was passed directly
    choice: str | None = None  # what follows the # in `models.ini#name`

    def choose(self, parts: Mapping[str, _Part], what: str) -> _Part:
        """Return the part that the user chose, or the only one. Otherwise list them in an error."""
        if self.choice is None and len(parts) == 1:
            return next(iter(parts.values()))
        if self.choice is not None and self.choice in parts:
            return parts[self.choice]
        names = ", ".join(map(quote, parts))
        names = names if len(names) <= _MOST_LISTED else f"{names[:_MOST_LISTED]}..."
        if self.choice is not None:
            hint = suggestion(self.choice, parts)
            raise SamplerError(f"{quote(self.choice)} is not among its {what}: {names}.{hint}")
        example = quote(f"#{next(iter(parts))}")
        fix = f"add {example} to the path"
        fix = fix if self.file_name else f"save the text to a file, and {fix}"
        raise SamplerError(f"It has several {what}: {names}. To choose the first, {fix}.")


class Flattened(NamedTuple):
    """Flat settings as a form found them. Their `dialect` key names the form's tool."""

    settings: Mapping[str, Any]
    warnings: Sequence[str] = ()
    ignored: Sequence[str] = ()  # what the form left out because it is not about sampling


class Form(NamedTuple):
    """A reader of text or of a parsed document. It returns None for what is not in its form."""

    name: str
    from_text: Callable[[Source], Flattened | None] | None = None
    from_document: Callable[[Mapping[Any, Any]], Flattened | None] | None = None
    has_parts: bool = False  # whether `from_text` heeds `Source.choice`


def read_form(source: Source, dialect: Dialect | None) -> Reading | None:
    """Read text by the first form that recognises it. Return None if none does."""
    for form in hooks.forms().values():
        is_eligible = form.has_parts or source.choice is None
        if is_eligible and form.from_text and (flat := form.from_text(source)):
            return _read(flat, dialect)
    return None


def read_document(
    document: Mapping[str, Any], dialect: Dialect | None, file_name: str = ""
) -> Reading:
    """Read a mapping, which has the shape of a form or else is flat settings already."""
    for form in hooks.forms().values():
        if form.from_document and (flat := form.from_document(document)):
            return _read(flat, dialect)
    return read_settings(document, dialect, file_name)


def _read(flat: Flattened, dialect: Dialect | None) -> Reading:
    reading = read_settings(flat.settings, dialect)
    return reading._replace(
        warnings=[*flat.warnings, *reading.warnings],
        ignored=list(dict.fromkeys([*flat.ignored, *reading.ignored])),
    )
