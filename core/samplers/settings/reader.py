"""From flat settings to the chain that their own tool would run."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from samplers.chain import Chain, Sampler
from samplers.chain.parser import parse_text
from samplers.errors import quote
from samplers.rules.reshaping import Temperature
from samplers.settings.building import samplers_on
from samplers.settings.detection import DIALECT, detect, is_sillytavern, through_sillytavern
from samplers.settings.dialects import Dialect
from samplers.settings.lookup import Key, Settings
from samplers.settings.order import run_order
from samplers.settings.other_keys import sort_other_keys
from samplers.settings.table import CHAIN_TEXT, DO_SAMPLE, EDITS, NAMES, SLOPE
from samplers.vocabulary import StandInVocabulary

# SillyTavern's master export holds the preset beside its prompt templates.
_INNER_PRESET = Key("preset", lambda value: value if isinstance(value, Mapping) else None)


class Reading(NamedTuple):
    """A chain, and what its user should know about how it was read."""

    chain: Chain
    dialect: str | None = None  # None for chain text
    ignored: Sequence[str] = ()
    warnings: Sequence[str] = ()


def read_settings(
    mapping: Mapping[str, Any], dialect: Dialect | None = None, file_name: str = ""
) -> Reading:
    settings = Settings(mapping)
    warnings: list[str] = []
    if (inner := settings.get(_INNER_PRESET)) is not None:
        if beside := [quote(entry.key) for entry in settings if entry.name in NAMES]:
            warnings.append(f"Left out {', '.join(beside)}: only what is under 'preset' is read.")
        dialect, settings = dialect or settings.get(DIALECT), Settings(inner)
    if text := settings.get(CHAIN_TEXT):
        settings = settings.without(CHAIN_TEXT.aliases)
    dialect = dialect or detect(settings, file_name)
    if is_sillytavern(settings):
        dialect = through_sillytavern(dialect)
    ignored, unknown = sort_other_keys(settings, dialect)

    if text:
        chain = parse_text(text)
        ignored += [entry.key for entry in settings if entry.name in NAMES]
    else:
        heeded = settings.without(" ".join([dialect.ignores, *dialect.refuses]))
        chain = _assemble(heeded, dialect, warnings, unknown)
    if unknown:
        listing = " ".join(unknown)
        warnings.append(f"Unknown in the {dialect.name} dialect, and ignored: {listing}")
    return Reading(chain, None if text else dialect.name, list(dict.fromkeys(ignored)), warnings)


def _assemble(
    settings: Settings, dialect: Dialect, warnings: list[str], unknown: list[str]
) -> Chain:
    """The chain. What it leaves out is added to `warnings` and `unknown`."""
    found = samplers_on(settings, dialect)
    on = {name: sampler for name, (_, sampler) in found.items() if sampler}

    def leave_out(names: list[str], why: str) -> None:
        # Keys that are on can still add up to nothing: a dynamic temperature from 1 to 1.
        if keys := [quote(found[n][0]) for n in names if n not in on or _acts(on[n])]:
            warnings.append(f"Left out {', '.join(dict.fromkeys(keys))}: {why}.")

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
    chain = Chain(*(on[name] for name in running if name in on and _acts(on[name])))
    warnings += _suspect_texts(chain)
    return chain | Temperature(0) if is_greedy else chain


def _suspect_texts(chain: Chain) -> Iterator[str]:
    """Text that is taken literally, but was probably meant otherwise."""
    for sampler in chain:
        lists = (getattr(sampler, name, ()) for name in ("breakers", "phrases", "strings"))
        for text in itertools.chain(*lists):
            if isinstance(text, str) and text.startswith(("['", '["')):
                yield f"{quote(text)} is used as it stands. If it starts a list, write valid JSON."
            elif isinstance(text, str) and "}}" in text.partition("{{")[2]:
                yield f"{quote(text)} is used as it stands: only SillyTavern fills in its macros."


def _up_to_a_draw(names: list[str]) -> list[str]:
    """Nothing can follow a sampler that draws the token."""
    draws = (index for index, name in enumerate(names) if name in ("mirostat", "adaptive_p"))
    return names[: next(draws, len(names)) + 1]


def _acts(sampler: Sampler) -> bool:
    return bool(sampler.lower(StandInVocabulary()))
