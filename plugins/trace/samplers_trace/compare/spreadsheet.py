"""Writes a comparison as CSV, with a row for each text."""

import csv
import re
from collections.abc import Iterator

from samplers.toolkit.command_line import printable
from samplers_trace.compare.metrics import METRICS, diversity
from samplers_trace.compare.results import Comparison

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\n]")  # with the full-width forms


def write(path: str, comparison: Comparison) -> None:
    """Write the file. A prompt's diversity is repeated in the row of each of its seeds."""
    # Without the byte order mark, Excel does not read the file as UTF-8.
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        keys = [metric.key for metric in METRICS]
        csv.writer(file).writerow(["chain", "prompt", "seed", *keys, "ended", "text"])
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(_rows(comparison))


def _rows(comparison: Comparison) -> Iterator[list[object]]:
    for chain, by_prompt in zip(comparison.chains, comparison.texts, strict=True):
        for prompt, texts in zip(comparison.prompts, by_prompt, strict=True):
            shared = diversity(texts)
            for text in texts:
                figures = [m.of_text(text) if m.of_text else shared for m in METRICS]
                ended = int(text.has_ended)
                yield [_inert(chain), _inert(prompt), text.seed, *figures, ended, _inert(text.text)]


def _inert(text: str) -> str:
    """Escape control characters, and put an apostrophe before what would run as a formula."""
    text = printable(text)
    return f"'{text}" if _FORMULA.match(text) else text
