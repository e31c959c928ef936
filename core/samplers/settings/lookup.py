"""Finding a value in flat settings, under any of its names and in any case."""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from samplers.errors import SamplerError, quote
from samplers.settings.values import Unreadable, ValueReader, number

_MOST_KEYS = 1024
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+\s*")


class Key(NamedTuple):
    """One setting: its aliases, with spaces between them, and how its value is read."""

    aliases: str
    read: ValueReader = number
    default: Any = None  # if no alias is present


class Given(NamedTuple):
    """A value, and the key as it was written, for messages."""

    key: str
    value: Any

    @property
    def name(self) -> str:
        return self.key.strip().lower()


class Settings:
    def __init__(self, mapping: Mapping[Any, Any]) -> None:
        if not isinstance(mapping, Mapping):
            raise SamplerError(f"Settings must map keys to values; got {quote(mapping)}.")
        if len(mapping) > _MOST_KEYS:
            raise SamplerError(f"Settings may have at most {_MOST_KEYS} keys; got {len(mapping)}.")
        self._entries: dict[str, list[Given]] = {}
        for key, value in mapping.items():
            if not isinstance(key, str):
                raise SamplerError(f"The key of a setting must be a string; got {quote(key)}.")
            if value is not None:
                entry = Given(key, value)
                self._entries.setdefault(entry.name, []).append(entry)
        self.written = frozenset(key.strip().lower() for key in mapping)  # null ones too

    def __iter__(self) -> Iterator[Given]:
        """Iterate over the entries that are not null, without parsing their values."""
        return (entry for entries in self._entries.values() for entry in entries)

    def has(self, names: str) -> bool:
        """Return whether any of these keys is present, on or off."""
        return any(name in self._entries for name in names.split())

    def entries(self, names: str) -> list[Given]:
        """Return the entries under these names, unread."""
        return [entry for name in names.split() for entry in self._entries.get(name, ())]

    def named(self) -> Iterator[tuple[str, Given]]:
        """Yield every entry with the name that it is found under, which `aliased` may have set."""
        return ((name, entry) for name, entries in self._entries.items() for entry in entries)

    def aliased(self, aliases: Mapping[str, str]) -> "Settings":
        """Return the settings with some keys found under other names. Messages keep the old."""
        result = copy.copy(self)
        result._entries = {}
        for name, entry in self.named():
            result._entries.setdefault(aliases.get(name, name), []).append(entry)
        return result

    def with_values(self, values: Mapping[str, Any]) -> "Settings":
        """Return the settings with new values for some keys, given as they were written."""
        result = copy.copy(self)
        result._entries = {
            name: [Given(key, values.get(key, value)) for key, value in entries]
            for name, entries in self._entries.items()
        }
        return result

    def without(self, names: str) -> "Settings":
        rest, dropped = copy.copy(self), set(names.split())
        rest._entries = {name: e for name, e in self._entries.items() if name not in dropped}
        return rest

    def find(self, key: Key, allowed: str | None = None) -> Given | None:
        """Return the setting, or None if it is missing or off. Errors quote `allowed`."""
        found = [read_entry(entry, key.read, allowed) for entry in self.entries(key.aliases)]
        if not found and key.default is not None:
            return Given(key.aliases.split()[0], key.default)
        for other in found[1:]:
            if other.value != found[0].value:
                raise SamplerError(
                    f"Settings {quote(found[0].key)} and {quote(other.key)} are two names for "
                    "one thing, but their values disagree. Keep one of them."
                )
        return found[0] if found and found[0].value is not None else None

    def get(self, key: Key, default: Any = None) -> Any:
        given = self.find(key)
        return given.value if given else default


def read_entry(entry: Given, read: ValueReader, allowed: str | None = None) -> Given:
    key, value = entry
    try:
        return Given(key, read(value))
    except Unreadable as kind:
        has_comma = isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value)
        hint = " Write a number with a decimal point and no comma." if has_comma else ""
        raise SamplerError(
            f"Setting {quote(key)} must be {allowed or kind}; got {quote(value)}.{hint}"
        ) from None
