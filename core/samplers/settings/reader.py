"""Turns flat settings into the chain that their own tool would run."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from samplers.chain import Chain, Sampler
from samplers.chain.parser import parse_text
from samplers.errors import SamplerError, quote
from samplers.rules.reshaping import Temperature
from samplers.settings import tool_values
from samplers.settings.building import samplers_on
from samplers.settings.detection import DIALECT, candidates, named_dialect
from samplers.settings.dialects import Dialect
from samplers.settings.lookup import Key, Settings
from samplers.settings.nesting import unnested
from samplers.settings.order import run_order, unread_order_keys
from samplers.settings.other_keys import sort_other_keys
from samplers.settings.sillytavern import is_sillytavern, through_sillytavern
from samplers.settings.table import CHAIN_TEXT, DO_SAMPLE, EDITS, NAMES, SLOPE
from samplers.settings.token_lists import is_id_list
from samplers.vocabulary import StandInVocabulary

# SillyTavern's master export holds the preset beside its prompt templates.
_INNER_PRESET = Key("preset", lambda value: value if isinstance(value, Mapping) else None)
_LEFT_OUT = "Left out"
_NAME_IT = "Name the tool with --dialect, or dialect= in Python."


class Reading(NamedTuple):
    """A chain, and what its user should know about how it was read."""

    chain: Chain
    dialect: str | None = None  # None for chain text
    ignored: Sequence[str] = ()
    warnings: Sequence[str] = ()
    omitted_defaults: Sequence[str] = ()  # what the tool would have added, as `key=value`
    is_detected: bool = False  # whether the dialect was chosen by the keys, as nothing named it


def read_settings(
    mapping: Mapping[str, Any], dialect: Dialect | None = None, file_name: str = ""
) -> Reading:
    """Return the chain that the settings' own tool would run. Without `dialect`, keys decide."""
    settings = Settings(mapping)
    warnings: list[str] = []
    if (inner := settings.get(_INNER_PRESET)) is not None:
        if beside := [quote(entry.key) for entry in settings if entry.name in NAMES]:
            warnings.append(f"Left out {', '.join(beside)}: only what is under 'preset' is read.")
        dialect, mapping = dialect or settings.get(DIALECT), inner
    settings = Settings(unnested(mapping, warnings))
    if text := settings.get(CHAIN_TEXT):
        settings = settings.without(CHAIN_TEXT.aliases)
    if dialect := dialect or named_dialect(settings):
        reading = _read_as(settings, dialect, text)
    else:
        tools = candidates(settings, file_name)
        reading = _read_as(settings, tools[0], text) if text else _guess(settings, tools)
        reading = reading._replace(is_detected=True)
    return reading._replace(warnings=[*warnings, *reading.warnings])


def _guess(settings: Settings, tools: list[Dialect]) -> Reading:
    """Read as the first tool that loses no setting, or else as the first, and warn of others."""
    readings = [_read_as(settings, tools[0], is_guess=True)]
    for tool in tools[1:]:
        with contextlib.suppress(SamplerError):  # then the settings do not fit this tool
            readings.append(_read_as(settings, tool, is_guess=True))
    whole = [one for one in readings if not any(map(_is_loss, one.warnings))]
    chosen, fitting = (whole or readings)[0], [readings[0], *(whole or readings)]
    warnings = list(chosen.warnings)
    if rivals := {str(one.dialect): None for one in fitting if one.chain != chosen.chain}:
        warnings.append(
            f"Assumed the {chosen.dialect} dialect, but the keys also fit {' and '.join(rivals)}, "
            f"which would sample differently. {_NAME_IT}"
        )
    elif losses := [index for index, warning in enumerate(warnings) if _is_loss(warning)]:
        warnings[losses[-1]] += f" The dialect was assumed. {_NAME_IT}"
    return chosen._replace(warnings=warnings)


def _is_loss(warning: str) -> bool:
    return warning.startswith(_LEFT_OUT)


def _left_out(keys: Sequence[str], why: str) -> list[str]:
    return [f"{_LEFT_OUT} {', '.join(map(quote, dict.fromkeys(keys)))}: {why}."] if keys else []


def _read_as(
    settings: Settings, dialect: Dialect, text: str | None = None, is_guess: bool = False
) -> Reading:
    settings = settings.aliased(dialect.aliases)
    if is_sillytavern(settings):
        dialect = through_sillytavern(dialect)
    ignored, unknown = sort_other_keys(settings, dialect)
    warnings: list[str] = []
    omitted: list[str] = []
    if text:
        chain = parse_text(text)
        ignored += [entry.key for name, entry in settings.named() if name in NAMES]
        ignored += [entry.key for entry in settings.entries(dialect.end_bans)]
    else:
        chain, omitted = _assemble(settings, dialect, warnings, unknown)
        # A SillyTavern preset has an order for every tool.
        if is_guess and len(chain) > 1 and not is_sillytavern(settings):
            unread = unread_order_keys(settings, dialect.order)
            warnings += _left_out(unread, f"the {dialect.name} dialect does not read this order")
    if unknown:
        listing = " ".join(unknown)
        warnings.append(f"Unknown in the {dialect.name} dialect, and ignored: {listing}")
    name = None if text else dialect.name
    return Reading(chain, name, list(dict.fromkeys(ignored)), warnings, omitted)


def _assemble(
    written: Settings, dialect: Dialect, warnings: list[str], unknown: list[str]
) -> tuple[Chain, list[str]]:
    """Return the chain and the defaults that it omits. Add to `warnings` and `unknown`."""
    settings, out_of_range = tool_values.within_ranges(
        written.without(" ".join([dialect.ignores, *dialect.refuses])), dialect
    )
    found = samplers_on(settings, dialect)
    on = {name: sampler for name, (_, sampler) in found.items() if sampler}

    def leave_out(names: list[str], why: str) -> None:
        # Keys that are on can still add up to nothing: a dynamic temperature from 1 to 1.
        keys = [found[n][0] for n in names if n not in on or _acts(on[n])]
        warnings.extend(_left_out(keys, why))

    leave_out([name for name in found if name not in on], f"a window of 0 is off in {dialect.name}")
    is_greedy = not settings.get(DO_SAMPLE, dialect.samples_by_default)
    if is_greedy:
        if not settings.has(DO_SAMPLE.aliases):
            dropped = [name for name in on if name not in EDITS and not on[name].greedy]
            leave_out(dropped, f"{dialect.name} is greedy unless 'do_sample' is true")
        on = {name: on[name] for name in on if name in EDITS}

    order = run_order(
        settings, dialect.order, sillytavern=is_sillytavern(settings), mirostat="mirostat" in on
    )
    unknown += order.unknown
    running = _up_to_a_draw([name for name in order.samplers if name in on])
    if "dynamic_temperature" in running and not dialect.runs_both_temperatures:
        on.pop("temperature", None)
    leave_out(
        [name for name in on if name not in running],
        f"on, but not run by the {dialect.name} dialect with these settings",
    )
    # So many stock presets have a slope that an error would shut most of them out.
    if "repetition_penalty" in running and 0 < settings.get(SLOPE, 0) < 1:
        warnings.append("'rep_pen_slope' is not applied: old and new tokens get the same penalty.")
    run = {name: on[name] for name in running if name in on and _acts(on[name])}
    unheeded = tool_values.ignored_but_on(written, dialect, run)
    warnings += _left_out(unheeded, f"on, but ignored by the {dialect.name} dialect")
    warnings += tool_values.range_warnings(out_of_range, run)
    warnings += tool_values.caveats(written, dialect)
    warnings += [
        f"{quote(found[n][0])} {why}." for n, why in dialect.departures.items() if n in run
    ]
    chain = Chain(*(run[name] for name in running if name in run))
    warnings += _suspect_texts(chain)
    if settings.has("banned_tokens"):
        warnings += [
            f"{quote(text)} is banned as text. Token ids go under 'custom_token_bans'."
            for text in filter(is_id_list, getattr(run.get("ban_text"), "strings", ()))
        ][:1]
    if is_greedy:
        return chain | Temperature(0), []
    return chain, tool_values.omitted_defaults(settings, dialect, order.samplers)


def _suspect_texts(chain: Chain) -> Iterator[str]:
    """Yield a warning for each text that is taken literally, but was probably meant otherwise."""
    for sampler in chain:
        lists = (getattr(sampler, name, ()) for name in ("breakers", "phrases", "strings"))
        for text in itertools.chain(*lists):
            if isinstance(text, str) and text.startswith(("['", '["')):
                yield f"{quote(text)} is used as it stands. If it starts a list, write valid JSON."
            elif isinstance(text, str) and "}}" in text.partition("{{")[2]:
                yield f"{quote(text)} is used as it stands: only SillyTavern fills in its macros."


def _up_to_a_draw(names: list[str]) -> list[str]:
    """Return the names up to the first sampler that picks the token, which nothing can follow."""
    draws = (index for index, name in enumerate(names) if name in ("mirostat", "adaptive_p"))
    return names[: next(draws, len(names)) + 1]


def _acts(sampler: Sampler) -> bool:
    return bool(sampler.lower(StandInVocabulary()))
