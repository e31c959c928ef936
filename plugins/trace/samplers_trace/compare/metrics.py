"""Computes a comparison's metrics. They count tokens, so they suit any language."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance

from samplers_trace.compare.results import Text

_RUN = 4  # tokens; shorter runs recur in any prose
SPREADS = (
    "The spread over prompts is the standard deviation of the prompts' means. "
    "The spread over seeds is the standard deviation within a prompt, pooled over the prompts."
)


def diversity(texts: Sequence[Text]) -> float | None:
    """Return the mean Jaccard distance between two texts' sets of adjacent token pairs.

    The start of a text counts as a token, so that answers of one token can differ.
    """
    sets = [set(itertools.pairwise([None, *text.tokens])) for text in texts]
    distances = [len(a ^ b) / len(a | b) for a, b in itertools.combinations(sets, 2)]
    return fmean(distances) if distances else None


def repetition(text: Text) -> float:
    """Return the share of a text's runs of four tokens that came earlier in it."""
    runs = [tuple(text.tokens[n : n + _RUN]) for n in range(len(text.tokens) - _RUN + 1)]
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


@dataclass(frozen=True)
class Summary:
    """A mean and its two standard deviations. None stands where there are too few texts."""

    mean: float | None
    over_prompts: float | None
    over_seeds: float | None


@dataclass(frozen=True)
class Metric:
    """One metric. `of_text` is None for diversity, which is computed over a prompt's texts."""

    key: str
    title: str
    digits: int
    meaning: str
    of_text: Callable[[Text], float] | None = None

    def summary(self, by_prompt: Sequence[Sequence[Text]]) -> Summary:
        """Return the mean and deviations of one chain's texts, each weighted equally."""
        if self.of_text is None:
            rows = [[value] for value in map(diversity, by_prompt) if value is not None]
        else:
            rows = [list(map(self.of_text, texts)) for texts in by_prompt]
        means, variances = list(map(fmean, rows)), [variance(row) for row in rows if len(row) > 1]
        return Summary(
            fmean(means) if means else None,
            stdev(means) if len(means) > 1 else None,
            math.sqrt(fmean(variances)) if variances else None,
        )

    def shown(self, value: float | None) -> str:
        return "-" if value is None else f"{value:,.{self.digits}f}"


DIVERSITY = Metric(
    "diversity",
    "Diversity",
    2,
    "Of the pairs of adjacent tokens in two seeds' texts for a prompt, the share that only one "
    "has. 0 is the same text every time. It needs two seeds, and has no spread over them.",
)
LOGPROB = Metric(
    "logprob",
    "Log-probability",
    2,
    "The mean, in nats, that the model itself gave a text's tokens, before any sampler. "
    "It is not quality: a loop scores well.",
    lambda text: fmean(text.logprobs),
)
METRICS = (
    DIVERSITY,
    Metric(
        "repetition",
        "Repetition",
        3,
        "The share of a text's runs of four tokens that came earlier in it.",
        repetition,
    ),
    Metric(
        "length",
        "Length",
        1,
        "The tokens in a text, with its end token.",
        lambda text: len(text.tokens),
    ),
    LOGPROB,
    Metric(
        "kept",
        "Tokens kept",
        1,
        "How many tokens the chain left to draw from, as a mean over a text's steps.",
        lambda text: fmean(text.kept),
    ),
)
