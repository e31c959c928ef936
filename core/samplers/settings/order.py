"""The order in which a tool runs its samplers, given the list that settings may hold."""

import contextlib
from typing import NamedTuple

from samplers.errors import SamplerError, quote, suggestion
from samplers.settings.dialects import Order
from samplers.settings.lookup import Key, Settings
from samplers.settings.values import Unreadable, flag, items, non_empty

_TEMPERATURE_LAST = Key("temperature_last", flag)
_LISTS = "samplers sampler_priority sampler_order samplers_priorities"
_MOST_SLOTS = 64


class RunOrder(NamedTuple):
    samplers: list[str]  # on or off
    unknown: list[str]  # names in the list that the tool lacks, worded for a warning


def run_order(
    settings: Settings, order: Order, *, sillytavern: bool = False, mirostat: bool = False
) -> RunOrder:
    default = order.default.split()
    known = [*default, *order.slots]
    key, listed = settings.find(Key(order.keys, lambda v: _slots(v, order))) or ("", None)
    if listed is not None and sillytavern and order.sillytavern_default:
        for index, slot in enumerate(default):
            if slot not in listed:
                listed.insert(index, slot)
        listed = None if listed == default else listed  # SillyTavern then sends no list

    slots = default if listed is None else _with_unlisted(listed, order, key)
    is_overridden = listed is not None and order.list_overrides_temperature_last
    if order.temperature_last and not is_overridden and settings.get(_TEMPERATURE_LAST):
        slots = _move_to_end(slots, order.temperature_last)
    slots = _move_to_end(slots, order.always_last)

    names = [*(order.slots.get(slot, slot) for slot in slots if slot in known), order.after]
    if mirostat and order.with_mirostat:
        names = [order.with_mirostat]
    unknown = [
        f"{quote(slot)} in {quote(key)}.{suggestion(slot, known)}"
        for slot in dict.fromkeys(slots)
        if slot not in known
    ]
    samplers = " ".join([order.before, *names]).split()
    # The same keys give both rules, so a plugin's dialect that names only `ban` runs both.
    if "ban" in samplers and "ban_text" not in samplers:
        samplers.insert(samplers.index("ban") + 1, "ban_text")
    return RunOrder(samplers, unknown)


def unread_order_keys(settings: Settings, order: Order) -> list[str]:
    """Return the keys that ask for an order in another tool's way."""
    keys = [key for key, value in settings.without(order.keys).entries(_LISTS) if non_empty(value)]
    last = order.default.split()[-1] if order.default else ""
    is_met = order.temperature_last or "temperature" in order.slots.get(last, last).split()
    for key, value in [] if is_met else settings.entries(_TEMPERATURE_LAST.aliases):
        with contextlib.suppress(Unreadable):
            keys += [key] if flag(value) else []
    return keys


def _slots(value: object, order: Order) -> list[str] | None:
    """Return each name in the tool's own spelling. An unknown one stays as it is."""
    spellings = {slot: slot for slot in [*order.default.split(), *order.slots]}
    known = {_plain(name): slot for name, slot in {**spellings, **order.spellings}.items()}
    names = [str(item) for item in items(value)]
    if order.letters and isinstance(value, str) and names == [value.strip()]:
        word = names[0].lower()
        if set(word) <= set(order.letters) or (word.isalpha() and word not in known):
            names = [order.letters.get(letter, letter) for letter in word]
    if len(names) > _MOST_SLOTS:
        raise Unreadable(f"a list of at most {_MOST_SLOTS} samplers")
    slots = [known.get(_plain(name), name) for name in names]
    return slots if slots or order.may_be_empty else None


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _with_unlisted(listed: list[str], order: Order, key: str) -> list[str]:
    unlisted = [slot for slot in order.default.split() if slot not in listed]
    if unlisted and order.unlisted == "refused":
        raise SamplerError(
            f"Setting {quote(key)} must name every sampler; it lacks {', '.join(unlisted)}."
        )
    # Such a list only ranks the samplers, so one that it names twice still runs once.
    return [*unlisted, *dict.fromkeys(listed)] if order.unlisted == "first" else listed


def _move_to_end(slots: list[str], names: str) -> list[str]:
    moved = [name for name in names.split() if name in slots]
    return [slot for slot in slots if slot not in moved] + moved
