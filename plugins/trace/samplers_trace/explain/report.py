"""Builds the HTML report from the files in `assets` and the trace as compact JSON.

`assets/data.js` reads what is packed here. Text from a model or a file is only ever in that JSON.
"""

import base64
import hashlib
import json
import string
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from importlib import resources
from typing import Any

from samplers_trace.explain.characters import Reading, readings
from samplers_trace.explain.story import Step, Story, candidates, decision, has_changed, stage_name
from samplers_trace.records import LogitsRecord

_SCRIPTS = "dom", "format", "data", "verdict", "text", "bars", "plot", "summary", "main"
_DROPPED = -1  # in place of a probability; None is one that was not recorded
_AS_BEFORE = 0  # in place of the probabilities of a stage


def page(stories: Sequence[Story]) -> str:
    """Return a self-contained page, whose content security policy forbids any request."""
    style = _asset("report.css")
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    return string.Template(_asset("report.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        # Without "<", no text can end the element or open a comment in it.
        data=json.dumps(_packed(stories), separators=(",", ":")).replace("<", r"\u003c"),
    )


def _asset(name: str) -> str:
    return (resources.files("samplers_trace.explain") / "assets" / name).read_text("utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


class _Table(dict[Hashable, int]):
    """Numbers the values that it is asked for, so that each is written once."""

    def __missing__(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))


def _packed(stories: Sequence[Story]) -> dict[str, Any]:
    tokens, loggers = _Table(), _Table()
    packed = [
        {
            "name": story.name,
            "prompt": story.prompt,
            "chain": story.chain,
            "model": story.model,
            "seed": "" if story.seed is None else str(story.seed),  # too large for a JS number
            "summaries": [asdict(summary) for summary in story.summaries()],
            "steps": [
                _step(step, partial, tokens, loggers)
                for step, partial in zip(story.steps, readings(story.steps), strict=True)
            ],
        }
        for story in stories
    ]
    return {"stories": packed, "tokens": list(tokens), "loggers": list(loggers)}


def _step(step: Step, partial: dict[int, Reading], tokens: _Table, loggers: _Table) -> list[Any]:
    """Return a step for JSON: its candidates once, then each logger's probabilities for them."""
    texts = {one.token: one.text for record in step.records for one in candidates(record)}
    shares = [_shares(record, list(texts)) for record in step.records]
    stages = [
        [*_figures(record, loggers), _AS_BEFORE if now == before else now]
        + [decision(record), record.forced] * bool(decision(record))
        for record, before, now in zip(step.records, [None, *shares], shares, strict=False)
    ]

    def number(token: int, piece: str) -> int:
        return tokens[(token, piece, *partial.get(token, ()))]

    return [
        step.position,
        None if step.token is None else number(step.token, step.piece),
        None if step.text == step.piece else step.text,
        [number(*candidate) for candidate in texts.items()],
        stages,
    ]


def _figures(record: LogitsRecord, loggers: _Table) -> list[float]:
    return [
        loggers[
            record.point, stage_name(record), bool(record.after), record.ends_chain, record.rules
        ],
        record.alive,
        _short(record.entropy),
        record.dropped,
        _share(record.removed_mass),
        _share(record.moved_mass),
        int(has_changed(record)),
    ]


def _shares(record: LogitsRecord, tokens: Sequence[int]) -> list[float | None]:
    known = {
        one.token: _DROPPED if one.probability is None else _share(one.probability)
        for one in candidates(record)
    }
    return [known.get(token) for token in tokens]


def _share(probability: float) -> float:
    """Round a probability, without letting a likely token become certain."""
    return 0.9999 if 0.9995 <= probability < 1 else _short(probability)


def _short(value: float) -> float:
    rounded = float(f"{value:.3g}")
    return int(rounded) if rounded.is_integer() else rounded
