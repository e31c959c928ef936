"""Which keys give which sampler: one row for each sampler."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from samplers.rules.conditions import Position
from samplers.settings import token_lists
from samplers.settings.dialects import NATIVE, Dialect, Window
from samplers.settings.lookup import Given, Key, Settings
from samplers.settings.sillytavern import is_sillytavern
from samplers.settings.values import (
    Unreadable,
    ValueReader,
    breakers,
    flag,
    number,
    number_or_flag,
    off_at,
    off_from,
    off_up_to,
)

Arguments = dict[str, Given]  # under "" is a key that only switches the sampler on


class TableRow(NamedTuple):
    keys: Mapping[str, Key]  # by argument; the sampler is off if the first is missing or off
    unless: Key | None = None  # the sampler is also off if this is on
    # Stands in for the first key where no one key gives the leading arguments. Empty is off.
    leading: Callable[[Settings], Arguments] | None = None
    sampler: str = ""  # if the row has another name than the sampler that it gives


def _temperature(value: object) -> float | None:
    t = max(number(value), 0)
    return None if t == 1 else t


def _chain_text(value: object) -> str | None:
    """Return the value if it is chain text, or else None.

    `samplers` is also llama.cpp's key for its order, which never holds a parenthesis.
    """
    return value if isinstance(value, str) and "(" in value else None


CHAIN_TEXT = Key("samplers", _chain_text)
DO_SAMPLE = Key("do_sample", flag)
SLOPE = Key("rep_pen_slope")
_LONGEST_OUTPUT = 2**31 - 1
_MIN_KEEP = Key("min_keep", off_at(0, 1))

_BIASES = Key("logit_bias", token_lists.biases)
_SEND_BANS = Key("send_banned_tokens", flag)
_BANS = (
    Key("bad_words", token_lists.phrases),
    Key("bad_words_ids", token_lists.id_phrases),
    Key("banned_strings", token_lists.banned_strings),
    Key("banned_tokens", token_lists.banned_tokens),
    Key("tokenbans", token_lists.lite_bans),
    Key("custom_token_bans", token_lists.single_ids),
    Key("suppress_tokens", token_lists.single_ids),
)
ALLOWED_IDS = Key("allowed_token_ids", token_lists.allowed_ids)
_P_LESS = Key("p_less", off_at(False, read=flag))
_MIROSTAT_MODE = "mirostat mirostat_mode"

TEMPERATURE = Key("temperature temp", _temperature)
_DYNAMIC = Key("dynamic_temperature dynatemp", off_at(False, read=flag))
_LOW, _HIGH = Key("dynatemp_low min_temp"), Key("dynatemp_high max_temp")
_MIN, _MAX = Key("dynatemp_min", off_at(0)), Key("dynatemp_max", off_at(0))
_RANGE = Key("dynatemp_range", off_up_to(0))


def _temperature_bounds(settings: Settings) -> Arguments:
    """Return the `low` and `high` of dynamic temperature, or nothing if it is off.

    Three tools have three ways to ask for dynamic temperature. The first that applies wins.
    """
    if switch := settings.find(_DYNAMIC):
        default = Given(switch.key, 1)
        return {"low": settings.find(_LOW) or default, "high": settings.find(_HIGH) or default}
    low, high = settings.find(_MIN), settings.find(_MAX)
    if either := low or high:
        return {"low": low or Given(either.key, 0), "high": high or Given(either.key, 0)}
    if spread := settings.find(_RANGE):
        centre = settings.get(TEMPERATURE, 1)
        return {  # rounded, or 0.8 - 0.2 would print as 0.6000000000000001
            "low": Given(spread.key, round(max(centre - spread.value, 0), 10)),
            "high": Given(spread.key, round(centre + spread.value, 10)),
        }
    return {}


def _biases(settings: Settings) -> Arguments:
    key, pairs = settings.find(_BIASES) or ("", [])
    pairs = [(target, bias) for target, bias in pairs if bias is not None]
    return {"biases": Given(key, pairs)} if pairs else {}


def _banned_targets(settings: Settings) -> Given:
    """Return the ids and texts that have a bias of false."""
    key, pairs = settings.find(_BIASES) or ("", [])
    return Given(key, [target for target, bias in pairs if bias is None])


def _each_token_bans(settings: Settings, arguments: Callable[[list[str]], Any]) -> Arguments:
    key, targets = _banned_targets(settings)
    texts = [target for target in targets if isinstance(target, str)]
    return {name: Given(key, value) for name, value in arguments(texts).items()} if texts else {}


def _bans(settings: Settings, dialect: Dialect, argument: str, is_text: bool) -> Arguments:
    """Return the bans on text, or else those on tokens.

    These keys are not aliases: they add up, with the bans among the biases.
    """
    if not settings.get(_SEND_BANS, True):
        settings = settings.without("banned_tokens")
    key, targets = _banned_targets(settings)
    if dialect.bans_each_token:
        targets = [target for target in targets if not isinstance(target, str)]
    banned = Given(key, [t if isinstance(t, str) else (t,) for t in targets])
    readers: dict[str, ValueReader] = {}
    if is_sillytavern(settings):
        readers["banned_tokens"] = token_lists.banned_lines
    elif dialect.bans_only_ids:
        readers["banned_tokens"] = token_lists.single_ids
    bans = [Key(ban.aliases, readers.get(ban.aliases, ban.read)) for ban in _BANS]
    found = [
        (given.key, entry.text if is_text else entry)
        for given in filter(None, (banned, *map(settings.find, bans)))
        for entry in given.value
        if isinstance(entry, token_lists.BannedText) == is_text
    ]
    keys, entries = dict.fromkeys(key for key, _ in found), dict.fromkeys(one for _, one in found)
    return {argument: Given(", ".join(keys), tuple(entries))} if found else {}


_PROMPT_PENALTY = Key("encoder_repetition_penalty encoder_rep_pen", off_at(1))
_PROMPT_NGRAM = Key("encoder_no_repeat_ngram_size", off_at(0))
_DECAY = Key("exponential_decay_length_penalty", token_lists.two_numbers)
_FIRST_BANS = Key("begin_suppress_tokens", lambda value: token_lists.single_ids(value) or None)


def _from(key: Key, arguments: Callable[[Any], dict[str, Any]]) -> Callable[[Settings], Arguments]:
    """Return a row's `leading` for one key that gives several arguments."""

    def leading(settings: Settings) -> Arguments:
        given = settings.find(key)
        return {n: Given(given.key, v) for n, v in arguments(given.value).items()} if given else {}

    return leading


def _switch(key: Key) -> Callable[[Settings], Arguments]:
    return lambda settings: {"": given} if (given := settings.find(key)) else {}


def _mirostat_mode(off: tuple[int, ...]) -> ValueReader:
    def read(value: object) -> float | None:
        mode = off_at(*off, read=number_or_flag)(value)
        if mode not in (None, 2):
            raise Unreadable("0 (off) or 2, the only version of Mirostat in this library")
        return mode

    return read


def _window(aliases: str, window: Window) -> Key:
    meanings: dict[float, int | None] = {0: window.zero, -1: window.minus_one}
    return Key(aliases, lambda value: meanings.get(number(value), number(value)), window.missing)


def _cutoff(unit: float) -> ValueReader:
    def read(value: object) -> float | None:
        if number_or_flag(value) == 0:
            return None
        return number(value) if unit == 1 else round(number(value) * unit, 10)

    return read


def _adaptive_target(off: float) -> ValueReader:
    return lambda value: target if 0 < (target := number(value)) < off else None


def _tool_rows(dialect: Dialect) -> dict[str, TableRow]:
    """Return the rows that only some tools have."""
    rows = {}
    if dialect.end_bans:
        switch = Key(dialect.end_bans, off_at(False, read=flag))
        forever = _from(switch, lambda _: {"n": _LONGEST_OUTPUT})
        rows["ban_end"] = TableRow({}, leading=forever, sampler="min_length")
    if dialect.bans_each_token:
        # Only `logit_bias` reaches every token of a text, and its numbers are finite. So it sinks
        # them, and a floor far below every other token then drops them.
        rows["sink_text"] = TableRow(
            {},
            leading=lambda s: _each_token_bans(s, lambda t: {"biases": dict.fromkeys(t, -1e30)}),
            sampler="logit_bias",
        )
        rows["drop_sunk"] = TableRow(
            {}, leading=lambda s: _each_token_bans(s, lambda _: {"p": 1e-300}), sampler="min_p"
        )
    return rows


def rows_of(dialect: Dialect) -> dict[str, TableRow]:
    window = _window("repetition_penalty_range repeat_last_n rep_pen_range", dialect.penalty_window)
    dry_window = dialect.dry_window and _window("dry_penalty_last_n dry_range", dialect.dry_window)
    cutoff = _cutoff(dialect.cutoff_unit)
    return {
        **_tool_rows(dialect),
        "logit_bias": TableRow({}, leading=_biases),
        "phrase_bias": TableRow({"entries": Key("sequence_bias", token_lists.phrase_biases)}),
        "allow": TableRow(
            {}, leading=_from(ALLOWED_IDS, lambda ids: {"tokens": ids, "end": False})
        ),
        "ban": TableRow({}, leading=lambda s: _bans(s, dialect, "phrases", is_text=False)),
        "ban_text": TableRow({}, leading=lambda s: _bans(s, dialect, "strings", is_text=True)),
        "ban_at_first": TableRow(
            {},
            leading=_from(
                _FIRST_BANS, lambda ids: {"condition": Position(stop=1), "then": f"ban({ids})"}
            ),
            sampler="when",
        ),
        "length_decay": TableRow(
            {}, leading=_from(_DECAY, lambda pair: {"start": pair[0], "factor": pair[1]})
        ),
        "encoder_repetition_penalty": TableRow(
            {},
            leading=_from(_PROMPT_PENALTY, lambda r: {"penalty": r and 1 / r, "scope": "prompt"}),
            sampler="repetition_penalty",
        ),
        "encoder_no_repeat_ngram": TableRow(
            {},
            leading=_from(_PROMPT_NGRAM, lambda n: {"n": n, "scope": "prompt"}),
            sampler="no_repeat_ngram",
        ),
        "min_length": TableRow({"n": Key("min_tokens min_new_tokens min_length", off_at(0))}),
        "repetition_penalty": TableRow(
            {
                "penalty": Key("repetition_penalty repeat_penalty rep_pen", off_at(1)),
                "window": window,
            }
        ),
        "frequency_penalty": TableRow(
            {"penalty": Key("frequency_penalty freq_pen", off_at(0)), "window": window}
        ),
        "presence_penalty": TableRow(
            {"penalty": Key("presence_penalty presence_pen", off_at(0)), "window": window}
        ),
        "dry": TableRow(
            {
                "multiplier": Key("dry_multiplier", off_at(0)),
                "base": Key("dry_base"),
                "allowed_length": Key("dry_allowed_length"),
                "window": dry_window or window,
                "breakers": Key("dry_sequence_breakers", breakers),
            }
        ),
        "no_repeat_ngram": TableRow({"n": Key("no_repeat_ngram_size", off_at(0))}),
        "top_n_sigma": TableRow({"n": Key("top_n_sigma nsigma", off_up_to(0))}),
        "top_k": TableRow({"k": Key("top_k", off_up_to(0))}),
        "tail_free": TableRow({"z": Key("tfs tfs_z", off_from(1)), "min_keep": _MIN_KEEP}),
        "typical": TableRow({"p": Key("typical_p typical", off_from(1)), "min_keep": _MIN_KEEP}),
        "top_p": TableRow({"p": Key("top_p", off_from(1)), "min_keep": _MIN_KEEP}),
        "min_p": TableRow({"p": Key("min_p", off_up_to(0)), "min_keep": _MIN_KEEP}),
        "top_a": TableRow({"a": Key("top_a", off_up_to(0))}),
        "epsilon": TableRow({"cutoff": Key("epsilon_cutoff", cutoff)}),
        "eta": TableRow({"cutoff": Key("eta_cutoff", cutoff)}),
        "top_h": TableRow({"h": Key("top_h", off_from(1))}),
        "p_less": TableRow({}, leading=_switch(_P_LESS)),
        "xtc": TableRow(
            {
                "probability": Key("xtc_probability", off_at(0)),
                "threshold": Key("xtc_threshold"),
                "min_keep": _MIN_KEEP,
            },
            unless=Key("xtc_threshold", off_up_to(0.5)),
        ),
        "temperature": TableRow({"t": TEMPERATURE}),
        "dynamic_temperature": TableRow(
            {"exponent": Key("dynatemp_exponent")}, leading=_temperature_bounds
        ),
        "quadratic_smoothing": TableRow(
            {"factor": Key("smoothing_factor", off_at(0)), "curve": Key("smoothing_curve")}
        ),
        "mirostat": TableRow(
            {"tau": Key("mirostat_tau"), "eta": Key("mirostat_eta")},
            leading=_switch(Key(_MIROSTAT_MODE, _mirostat_mode(dialect.mirostat_off))),
        ),
        "adaptive_p": TableRow(
            {
                "target": Key("adaptive_target", _adaptive_target(dialect.adaptive_off_from)),
                "decay": Key("adaptive_decay"),
            }
        ),
    }


# The samplers that still run when `do_sample` is false.
EDITS = (
    *("logit_bias", "allow", "ban", "ban_text", "min_length", "dry", "no_repeat_ngram"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty", "phrase_bias"),
    *("ban_at_first", "length_decay", "encoder_repetition_penalty", "encoder_no_repeat_ngram"),
    *("ban_end", "sink_text", "drop_sunk"),
)
_KEYS = (
    *(DO_SAMPLE, SLOPE, _BIASES, _SEND_BANS, *_BANS, ALLOWED_IDS, _P_LESS, Key(_MIROSTAT_MODE)),
    *(_DYNAMIC, _LOW, _HIGH, _MIN, _MAX, _RANGE),
    *(_PROMPT_PENALTY, _PROMPT_NGRAM, _DECAY, _FIRST_BANS),
    *(key for row in rows_of(NATIVE).values() for key in row.keys.values()),
)
SYNONYMS = {alias: key.aliases.split() for key in _KEYS for alias in key.aliases.split()}
NAMES = frozenset(SYNONYMS)
