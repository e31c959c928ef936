"""Reads single values as their own tool does, and words the warnings about them."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from samplers.chain import Sampler
from samplers.errors import quote
from samplers.settings.dialects import NATIVE, Dialect
from samplers.settings.lookup import Given, Key, Settings
from samplers.settings.table import DO_SAMPLE, SYNONYMS, rows_of
from samplers.settings.values import Unreadable, ValueReader, non_empty, number, number_or_flag

_NATIVE_ROWS = rows_of(NATIVE)


def within_ranges(settings: Settings, dialect: Dialect) -> tuple[Settings, dict[str, str]]:
    """Return the settings with each value in its range, and a warning by each changed name."""
    changed, notes = {}, {}
    for name, (low, high, otherwise) in dialect.ranges.items():
        for key, value in settings.entries(name):
            written = _read_or(None, number, value)  # the sampler's row reports an unreadable one
            if written is not None and not low <= written <= high:
                changed[key] = min(max(written, low), high) if otherwise is None else otherwise
                notes[name] = f"{quote(key)} is out of range at {written}. Read as {changed[key]}."
    return settings.with_values(changed), notes


def range_warnings(notes: Mapping[str, str], running: Collection[str]) -> Iterator[str]:
    """Yield the notes that matter. Presets hold any value in the keys of a sampler that is off."""
    for row_name, row in _NATIVE_ROWS.items():
        keys = list(row.keys.values())
        read = keys if row_name in running else keys[: 0 if row.leading else 1]
        yield from (notes[name] for key in read for name in key.aliases.split() if name in notes)


def ignored_but_on(settings: Settings, dialect: Dialect, run: Mapping[str, Sampler]) -> list[str]:
    """Return the keys that the tool ignores and that would have changed the samplers in `run`."""
    ignores = set(dialect.ignores.split())

    def given(key: Key) -> Iterator[Given]:
        for entry in settings.entries(" ".join(n for n in key.aliases.split() if n in ignores)):
            yield Given(entry.key, _read_or("unreadable", key.read, entry.value))

    keys = [key for key, value in given(DO_SAMPLE) if value is not True]
    for name in run.keys() & _NATIVE_ROWS.keys():
        for argument, key in _NATIVE_ROWS[name].keys.items():
            in_effect = getattr(run[name], argument, None)
            keys += [written for written, value in given(key) if value not in (None, in_effect)]
    return sorted(set(keys))


def caveats(settings: Settings, dialect: Dialect) -> Iterator[str]:
    """Yield the dialect's warning about each key that is on."""
    for names, caveat in dialect.caveats.items():
        for key, value in (entry for entry in settings if entry.name in names.split()):
            plain = _read_or(value if isinstance(value, str) else None, number_or_flag, value)
            is_on = plain in caveat.only if caveat.only else plain not in caveat.off
            if is_on and non_empty(value):
                yield f"{quote(key)} {caveat.text}."


def omitted_defaults(settings: Settings, dialect: Dialect, order: Collection[str]) -> list[str]:
    """Return, as `key=value`, what the tool fills in for missing keys and would run in `order`."""
    runs = {
        name
        for row in set(order) & _NATIVE_ROWS.keys()
        for key in _NATIVE_ROWS[row].keys.values()
        for name in key.aliases.split()
    }
    return [
        f"{name}={value}"
        for name, value in dialect.fills_in.items()
        if name in runs and not settings.has(" ".join(SYNONYMS[name]))
    ]


def _read_or(fallback: Any, read: ValueReader, value: object) -> Any:
    try:
        return read(value)
    except Unreadable:
        return fallback
