"""Building the samplers that settings switch on, by the rows of the table."""

from collections.abc import Mapping
from typing import Any

from samplers.chain import Sampler
from samplers.chain.arguments import arguments_of
from samplers.chain.registry import known_samplers
from samplers.errors import SamplerError, quote
from samplers.settings.dialects import Dialect
from samplers.settings.lookup import Settings
from samplers.settings.table import Arguments, TableRow, rows_of


def samplers_on(settings: Settings, dialect: Dialect) -> dict[str, tuple[str, Sampler | None]]:
    """Return the samplers that the settings switch on, by name, each with the key that does so.

    A sampler whose window is empty is None.
    """
    on: dict[str, tuple[str, Sampler | None]] = {}
    for name, row in rows_of(dialect).items():
        kind = known_samplers()[row.sampler or name]
        if not (arguments := _find_arguments(settings, kind, row)):
            continue
        key = next(iter(arguments.values())).key
        is_blind = "window" in arguments and arguments["window"].value == 0
        on[name] = (
            key,
            None if is_blind else _build(kind, arguments, dialect.defaults.get(name, {})),
        )
    return on


def _find_arguments(settings: Settings, kind: type[Sampler], row: TableRow) -> Arguments:
    """Return a sampler's arguments, or none if it is off.

    Its other keys then go unread, since they may hold anything.
    """
    arguments = row.leading(settings) if row.leading else {}
    if row.leading and not arguments:
        return {}
    allowed = {argument.name: argument.allowed for argument in arguments_of(kind)}
    for name, key in row.keys.items():
        if given := settings.find(key, allowed[name]):
            arguments[name] = given
        elif not arguments:
            return {}
    return {} if row.unless and settings.find(row.unless) else arguments


def _build(kind: type[Sampler], arguments: Arguments, defaults: Mapping[str, Any]) -> Sampler:
    values = {name: given.value for name, given in arguments.items() if name}
    try:
        return kind(**{**defaults, **values})
    except SamplerError as error:
        # The user wrote a key, and not the names of the sampler and its argument.
        given = arguments.get(error.argument or "") or next(iter(arguments.values()))
        raise SamplerError(f"Setting {quote(given.key)}: {error}") from None
