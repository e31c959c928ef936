"""Recognises SillyTavern's text-completion presets, and how it changes a tool's behaviour."""

import dataclasses

from samplers.settings.dialects import Dialect
from samplers.settings.lookup import Settings


def is_sillytavern(settings: Settings) -> bool:
    """Return whether the settings are a SillyTavern text-completion preset.

    Its KoboldAI presets, which have `typical`, are plain KoboldCpp settings.
    """
    # Both kinds have `sampler_order`, and a field left blank must not turn one into the other.
    has = settings.written.__contains__ if settings.has("sampler_order") else settings.has
    return has("temp") and has("rep_pen") and not has("typical")


def through_sillytavern(dialect: Dialect) -> Dialect:
    """Return the tool as it behaves once SillyTavern has turned a preset into a request."""
    order = dataclasses.replace(
        dialect.order,
        default=dialect.order.sillytavern_default or dialect.order.default,
        keys=dialect.order.sillytavern_key or dialect.order.keys,
        # Nothing can follow the draw, and its presets mean their other samplers to run too.
        always_last=dialect.order.always_last or "adaptive_p",
    )
    return dataclasses.replace(dialect, order=order, cutoff_unit=1e-4, runs_both_temperatures=False)
