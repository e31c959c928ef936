"""Renders a comparison as lines of plain text."""

from collections.abc import Iterator

from samplers.toolkit.command_line import printable
from samplers_trace.compare.metrics import METRICS
from samplers_trace.compare.results import Comparison


def lines(comparison: Comparison) -> Iterator[str]:
    """Yield a key to the chains, and a table with each one's means and standard deviations."""
    yield f"{printable(comparison.model)}: {comparison.size}"
    table = [["", *(metric.title for metric in METRICS)]]
    for label, chain, by_prompt in zip(
        comparison.labels, comparison.chains, comparison.texts, strict=True
    ):
        texts = [text for texts in by_prompt for text in texts]
        cut = sum(not text.has_ended for text in texts)
        yield f"{label}  {printable(chain)}" + f"  ({cut} of {len(texts)} cut off)" * (cut > 0)
        summaries = [(metric, metric.summary(by_prompt)) for metric in METRICS]
        table += [
            [f"{label}  mean", *(m.shown(s.mean) for m, s in summaries)],
            ["   sd over prompts", *(m.shown(s.over_prompts) for m, s in summaries)],
            ["   sd over seeds", *(m.shown(s.over_seeds) for m, s in summaries)],
        ]
    yield ""
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    for heading, *cells in table:
        yield "  ".join([heading.ljust(first), *map(str.rjust, cells, widths)])
