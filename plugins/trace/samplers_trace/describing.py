"""Says what a sampler does, so that a trace can be read without the plugin that defines it."""

import re

from samplers import Force, ForceEnd, Sampler, Vocabulary, When
from samplers.primitives import Keyed
from samplers_trace.records import Rule

_LABEL = 80  # characters for each sampler
_SUMMARY = 200
_ARGUMENT = re.compile(r"`(\w+)`")


def label(sampler: Sampler) -> str:
    """Return the sampler as text, cut so that a schema does not fill every record."""
    text = str(sampler)
    return text if len(text) <= _LABEL else text[: _LABEL - 4] + "...)"


def rules_by_case(sampler: Sampler, vocabulary: Vocabulary, is_late: bool) -> dict[str, list[Rule]]:
    """Return the rules that act, under "" and, for a `when`, "then", "otherwise" and "forced"."""
    # A keyed draw ends its chain, which spares lowering the earlier samplers again.
    steps = sampler.lower(vocabulary) if is_late and not sampler.is_grammar else []
    cases = {"": [_rule(sampler, draws=any(isinstance(step, Keyed) for step in steps))]}
    if isinstance(sampler, When):
        forcing = [one for one in sampler.parts if isinstance(one, Force | ForceEnd)]
        branches = {"then": sampler.then, "otherwise": sampler.otherwise, "forced": forcing}
        cases |= {case: list(map(_rule, ran)) for case, ran in branches.items() if ran}
    return cases


def _rule(sampler: Sampler, draws: bool = False) -> Rule:
    def with_value(match: re.Match[str]) -> str:
        value = getattr(sampler, match[1], None)
        return f"`{match[1]}={value:.10g}`" if type(value) in (int, float) else match[0]

    summary = (type(sampler).__doc__ or "").strip().partition("\n")[0]
    if summary.startswith(f"{type(sampler).__name__}("):  # what `dataclass` writes if there is none
        summary = ""
    if sampler.greedy and not sampler.parts:
        summary = "Keep only the most likely token."
    return Rule(label(sampler), _ARGUMENT.sub(with_value, summary)[:_SUMMARY], draws)
