"""Telling which tool settings were written for."""

from samplers.settings.building import samplers_on
from samplers.settings.dialects import NATIVE, Dialect, Sign, all_dialects, find_dialect
from samplers.settings.lookup import Key, Settings
from samplers.settings.order import run_order
from samplers.settings.sillytavern import is_sillytavern
from samplers.settings.values import items

REQUEST_KEYS = "messages prompt"
DIALECT = Key("dialect", find_dialect)
_API_TYPE = Key("api_type", lambda name: name.strip().lower() if isinstance(name, str) else None)


def detect(settings: Settings, file_name: str) -> Dialect:
    """Return the tool that the settings name, or else the one with the strongest sign."""
    return named_dialect(settings) or candidates(settings, file_name)[0]


def named_dialect(settings: Settings) -> Dialect | None:
    """Return the tool that the settings name, if they do."""
    if named := settings.get(DIALECT):
        return named
    api_type = settings.get(_API_TYPE)
    tools = all_dialects().values()
    return next((t for t in tools if api_type and api_type in (t.name, t.api_type)), None)


def candidates(settings: Settings, file_name: str) -> list[Dialect]:
    """Return the tools that the keys fit, starting with the one that has the strongest sign."""
    tools = all_dialects().values()
    signs = sorted(((s, tool) for tool in tools for s in tool.signs), key=lambda p: p[0].rank)
    shown = [(sign, tool) for sign, tool in signs if _shows(sign, settings, file_name)]
    strong = [(sign, tool) for sign, tool in shown if not sign.only_if_all_run]
    for sign, tool in shown:
        if sign.only_if_all_run and not _runs_all(tool, settings):
            continue
        if sign.certain or sign.only_if_all_run:
            return [tool]
        break
    if not strong:
        return [NATIVE]
    keys = {key for sign, _ in strong for key in sign.keys.split() if settings.has(key)}
    first = strong[0][1]
    # A key that the first tool reads too is no evidence for another.
    foreign = keys - _own_keys(first)
    rivals = [tool for sign, tool in strong if foreign.intersection(sign.keys.split())]
    if keys and settings.has(REQUEST_KEYS):  # servers copy each other's keys
        rivals += [tool for tool in tools if keys <= set(tool.shares.split())]
    return list({tool.name: tool for tool in (first, *rivals)}.values())


def _own_keys(tool: Dialect) -> set[str]:
    return {*tool.shares.split(), *(key for sign in tool.signs for key in sign.keys.split())}


def _shows(sign: Sign, settings: Settings, file_name: str) -> bool:
    if sign.listing:
        listed = {str(item).lower() for item in settings.get(Key(sign.keys, items), ())}
        return not listed.isdisjoint(sign.listing.split())
    return (
        settings.has(sign.keys)
        or file_name.lower().endswith(tuple(sign.files.split()))
        or (sign.sillytavern and is_sillytavern(settings))
    )


def _runs_all(dialect: Dialect, settings: Settings) -> bool:
    on = samplers_on(settings.without(dialect.ignores), dialect)
    return set(on) <= set(run_order(settings, dialect.order).samplers)
