"""Folds layers of flat settings into one chain, in a server's own order."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from samplers.chain import Chain
from samplers.settings.detection import detect
from samplers.settings.dialects import NATIVE, Dialect, Order, all_dialects
from samplers.settings.lookup import Settings
from samplers.settings.order import run_order
from samplers.settings.reader import read_settings
from samplers.settings.table import NAMES, SYNONYMS

Flat = Mapping[str, Any]

_ORDER_KEYS = "samplers sampler_priority sampler_order"
_SETTINGS = NAMES | {"dialect", "api_type", "temperature_last", *_ORDER_KEYS.split()}
_FEWEST_LETTERS = 5  # in llama.cpp's order as one word; a shorter one is more likely a mistake

_log = logging.getLogger("samplers")


def is_setting(key: object) -> bool:
    """Return whether a key of a request is one of our flat settings."""
    return isinstance(key, str) and key.strip().lower() in _SETTINGS


def fold(dialect: Dialect, *layers: Flat) -> Chain:
    """Return the chain of flat settings, of which later ones win. They may name another dialect."""
    flat: Flat = {}
    for layer in layers:
        flat = overlaid(flat, layer)
    flat = {key: value for key, value in flat.items() if not _is_only_an_api(key, value)}
    settings = Settings(flat)
    # Front ends send every tool's keys at once, so only the strongest sign counts here.
    reading = read_settings(flat, detect(settings, "") if _names_a_tool(settings) else dialect)
    for warning in reading.warnings:
        _log.info("In a request's settings: %s", warning)
    return reading.chain


def server_dialect(truncation: str) -> Dialect:
    """Return the engine's own order, so that adding a setting changes only its own part."""
    native = NATIVE.order.default.split()
    edits = native[: native.index("no_repeat_ngram") + 1]
    temperatures = "temperature dynamic_temperature"
    leading = [*edits, *temperatures.split(), *truncation.split()]
    draws = "mirostat adaptive_p"
    rest = [name for name in native if name not in [*leading, *draws.split()]]
    order = Order(" ".join([*leading, *rest]), after=draws, temperature_last=temperatures)
    return dataclasses.replace(NATIVE, order=order)


def is_an_order(value: Any) -> bool:
    """Return whether a value of `samplers` is llama.cpp's order, as a list or as letters."""
    order = Settings({"samplers": value})
    unknown = run_order(order, detect(order, "").order).unknown
    if isinstance(value, list):  # like llama.cpp, pass over what only its other releases know
        if any("(" in str(name) for name in value):
            return False  # it is chain text in pieces
        return not unknown or len(unknown) < len(value)
    word = str(value).strip()
    is_letters = word.isalpha() and len(set(word)) == len(word) >= _FEWEST_LETTERS
    return not unknown and (is_letters or ";" in word or "," in word)


def _is_only_an_api(key: str, value: Any) -> bool:
    """Return whether this is an `api_type` whose tool lacks samplers that a client wants of us."""
    tools = (tool for tool in all_dialects().values() if not tool.read_by_servers)
    return key == "api_type" and any(
        str(value).strip().lower() in (tool.name, tool.api_type or tool.name) for tool in tools
    )


def _names_a_tool(settings: Settings) -> bool:
    tools = {name for tool in all_dialects().values() for name in (tool.name, tool.api_type)} - {""}
    return settings.has(f"dialect {_ORDER_KEYS}") or any(
        entry.name == "api_type" and str(entry.value).strip().lower() in tools for entry in settings
    )


def present(flat: Flat) -> dict[str, Any]:
    """Return the settings that have a value, under their usual names."""
    return {entry.name: entry.value for entry in Settings(flat)}


def overlaid(below: Flat, above: Flat) -> dict[str, Any]:
    """Return both layers as one. A key above also overrides its synonyms below."""
    merged, above = dict(below), present(above)
    for name, value in above.items():
        merged.update((other, value) for other in SYNONYMS.get(name, ()) if other in below)
    return merged | above
