"""A dialect is the tool that settings were written for: the same keys run differently in each.

It is only data. Where a field holds several names, it is one string with spaces between them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

from samplers import hooks
from samplers.errors import SamplerError, quote, suggestion


class Window(NamedTuple):
    """The window that a missing key, 0 and -1 each give. None is the whole history; 0 is off."""

    missing: int | None = None
    zero: int | None = None
    minus_one: int | None = None


class Sign(NamedTuple):
    """What gives a dialect away. Of all the signs that settings show, the lowest rank wins."""

    rank: int
    keys: str = ""  # any of these is present
    listing: str = ""  # and, if this is set, lists any of these
    files: str = ""  # or the file's name has one of these endings
    sillytavern: bool = False  # or the settings are a SillyTavern preset
    only_if_all_run: bool = False  # void if a sampler is on that the tool lacks
    certain: bool = False  # no other tool is considered


class Range(NamedTuple):
    """The values that a key may have. Any other is read as `otherwise`, or as the nearer bound."""

    low: float = -math.inf
    high: float = math.inf
    otherwise: float | None = None


class Caveat(NamedTuple):
    """A warning about a key that is on. `text` completes a sentence that starts with the key."""

    text: str
    off: tuple[float | str, ...] = (0,)  # an empty value is off too
    only: tuple[float, ...] = ()  # if set, every other value is off


@dataclass(frozen=True)
class Order:
    """What a tool runs, and when. A *slot* is its own name for one step, of one sampler or more."""

    default: str  # slots
    _: KW_ONLY
    slots: Mapping[str, str] = field(default_factory=dict)  # those not just named after a sampler
    before: str = "logit_bias allow ban ban_text min_length"  # samplers that precede all slots
    after: str = ""  # and that follow them
    with_mirostat: str = ""  # samplers that take the place of the slots and of `after`

    keys: str = ""  # where settings may list the slots in an order of their own
    spellings: Mapping[str, str] = field(default_factory=dict)  # other names for slots
    letters: Mapping[str, str] = field(default_factory=dict)  # for a list written as one word
    unlisted: Literal["skipped", "first", "refused"] = "skipped"
    may_be_empty: bool = False  # otherwise an empty list counts as none
    always_last: str = ""  # slots that run last wherever they are listed

    temperature_last: str = ""  # the slots that the key of this name moves to the end
    list_overrides_temperature_last: bool = False

    sillytavern_key: str = ""  # replaces `keys` in SillyTavern's presets
    sillytavern_default: str = ""  # replaces `default` there, and completes a partial list


@dataclass(frozen=True)
class Dialect:
    name: str
    order: Order
    _: KW_ONLY
    signs: Sequence[Sign] = ()
    api_type: str = ""  # SillyTavern's name for the tool, if it has another
    ignores: str = ""  # keys that have no effect in this tool
    refuses: Mapping[str, str] = field(default_factory=dict)  # why a key must be 0
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by sampler, argument
    penalty_window: Window = field(default_factory=Window)
    dry_window: Window | None = field(default_factory=Window)  # None: DRY takes the penalties'
    cutoff_unit: float = 1  # of `epsilon_cutoff` and `eta_cutoff`
    mirostat_off: tuple[int, ...] = (0,)
    runs_both_temperatures: bool = False  # otherwise a dynamic one replaces the plain one
    samples_by_default: bool = True  # what a missing `do_sample` means

    aliases: Mapping[str, str] = field(default_factory=dict)  # its own names for the table's keys
    other_keys: str = ""  # its own keys that are not about sampling
    whole_save: str = ""  # any of these keys marks a program's whole state, with unknown keys
    shares: str = ""  # keys among other tools' signs that this tool reads too
    ranges: Mapping[str, Range] = field(default_factory=dict)  # by key
    caveats: Mapping[str, Caveat] = field(default_factory=dict)  # by keys
    departures: Mapping[str, str] = field(default_factory=dict)  # a warning, by running sampler
    fills_in: Mapping[str, float] = field(default_factory=dict)  # for missing keys; only reported
    end_bans: str = ""  # switches that ban the end tokens, in the slot `ban_end`
    bans_each_token: bool = False  # of text with a bias of false; otherwise text is a phrase
    bans_only_ids: bool = False  # under `banned_tokens`, in quotes or not
    adaptive_off_from: float = math.inf  # a target of this or more is off
    read_by_servers: bool = True  # whether its `api_type` in a request replaces a server's order


NATIVE = Dialect(
    "native",
    Order(
        "phrase_bias encoder_repetition_penalty repetition_penalty frequency_penalty "
        "presence_penalty dry length_decay ban_at_first encoder_no_repeat_ngram no_repeat_ngram "
        "top_n_sigma top_k tail_free typical top_p min_p top_a epsilon eta top_h p_less xtc "
        "temperature dynamic_temperature quadratic_smoothing mirostat adaptive_p"
    ),
)


def all_dialects() -> dict[str, Dialect]:
    return {**hooks.dialects(), NATIVE.name: NATIVE}


def find_dialect(name: object) -> Dialect:
    known = all_dialects()
    if isinstance(name, str) and (dialect := known.get(name.strip().lower())):
        return dialect
    hint = suggestion(name, known) if isinstance(name, str) else ""
    raise SamplerError(
        f"Unknown dialect {quote(name)}.{hint} The dialects are: {', '.join(known)}."
    )
