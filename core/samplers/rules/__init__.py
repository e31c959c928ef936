"""The built-in samplers: one class each, grouped by family."""

from collections.abc import Callable

from samplers.hooks import hookimpl
from samplers.rules import (
    conditions,
    control,
    feedback,
    floors,
    listed,
    penalties,
    repeats,
    reshaping,
    tasks,
    text,
    truncation,
)


@hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    for sampler in (
        listed.LogitBias,
        listed.Ban,
        text.BanText,
        text.Scripts,
        text.Allow,
        text.KnownTokens,
        listed.MinLength,
        penalties.RepetitionPenalty,
        penalties.FrequencyPenalty,
        penalties.PresencePenalty,
        repeats.Dry,
        repeats.NoRepeatNgram,
        floors.TopNSigma,
        truncation.TopK,
        truncation.TailFree,
        truncation.Typical,
        truncation.TopP,
        floors.MinP,
        floors.TopA,
        floors.Epsilon,
        floors.Eta,
        truncation.TopH,
        floors.PLess,
        truncation.Xtc,
        reshaping.Temperature,
        reshaping.DynamicTemperature,
        reshaping.QuadraticSmoothing,
        feedback.Mirostat,
        feedback.AdaptiveP,
        tasks.LengthBias,
        tasks.LengthDecay,
        tasks.PhraseBias,
        tasks.CitePrompt,
        control.ThinkingBudget,
        control.StopLoops,
        control.Force,
        control.ForceEnd,
        control.When,
        conditions.Thinking,
        conditions.Inside,
        conditions.Position,
        conditions.EndsWith,
        conditions.Looping,
    ):
        register(sampler)
