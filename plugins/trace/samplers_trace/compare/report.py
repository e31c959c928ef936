"""Renders a comparison as one HTML page, which has no script and makes no request."""

import base64
import hashlib
from importlib import resources

import jinja2

from samplers.toolkit.command_line import printable
from samplers_trace.compare import metrics, plot
from samplers_trace.compare.results import Comparison


def page(comparison: Comparison) -> str:
    """Return the page. The template escapes every value but the style sheet."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = printable
    style = _asset("report.css")
    return environment.from_string(_asset("report.html")).render(
        run=comparison,
        labels=comparison.labels,
        metrics=metrics.METRICS,
        spreads=metrics.SPREADS,
        axes=plot.axes(comparison),
        label_places=plot.label_places,
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (resources.files("samplers_trace.compare") / "assets" / name).read_text("utf-8")
