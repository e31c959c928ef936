"""Makes records of a row. The sums are taken on its device, and only the results are read."""

import math
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from samplers.primitives import Primitive
from samplers.toolkit import Array, Ops, Snapshots, Statistics, View, known_end_tokens
from samplers_trace import spelling
from samplers_trace.records import Candidate, LogitsRecord, Rule, SequenceRecord

_LOWEST = float(np.finfo(np.float32).min)
_prompts: weakref.WeakKeyDictionary[Any, tuple[tuple[int, ...], str]]
_prompts = weakref.WeakKeyDictionary()


class Point(NamedTuple):
    """The position of a `log_logits` in its chain."""

    top: int
    after: str
    ends_chain: bool
    gates: Sequence[Sequence[Primitive]]  # the tests of each `when` since the last one
    rules: Sequence[tuple[bool, Mapping[str, Sequence[Rule]]]]  # by sampler: is it a `when`; cases


def logits_records(view: View, logits: Snapshots, points: Sequence[Point]) -> list[LogitsRecord]:
    xp, x = view.xp, logits.values
    statistics = Statistics(xp, x, xp.clip(xp.max(x), _LOWEST, None))  # a row may be dead
    p, live = statistics.weights / xp.clip(statistics.total, 1, None), statistics.live
    is_dropped = live[:-1] & ~live[1:]
    columns = (
        statistics.count[1:],
        statistics.entropy[1:],
        xp.sum(is_dropped),
        xp.sum(xp.where(is_dropped, p[:-1], 0.0)),
        xp.sum(abs(p[1:] - p[:-1])) / 2,
    )
    figures = zip(*(column[:, 0].tolist() for column in columns), strict=True)
    ranked = _ranked(view, x[1:], p[1:], [point.top for point in points], logits.drawn)
    forcing = next((n for n, is_forced in enumerate(logits.are_forced) if is_forced), len(points))
    branches = [_branches(view, point) if n <= forcing else () for n, point in enumerate(points)]
    return [
        LogitsRecord(
            request=view.request.name,
            position=view.position,
            time=time.time(),
            point=number,
            after=point.after,
            ends_chain=point.ends_chain,
            alive=int(alive),
            entropy=_rounded(entropy) if alive else 0.0,
            dropped=dropped,
            removed_mass=_rounded(removed),
            moved_mass=_rounded(moved),
            top=top,
            others=others,
            branches=branches[number],
            forced=number == forcing,
            rules=_rules(point, branches[number], is_forced=number == forcing),
        )
        for number, (point, (alive, entropy, dropped, removed, moved), (top, others)) in enumerate(
            zip(points, figures, ranked, strict=True)
        )
    ]


def sequence_records(view: View) -> list[SequenceRecord]:
    """Return the row's sequence record in a list, which is empty if the engine hides tokens."""
    (prompt, output), request = map(tuple, view.tokens()), view.request
    if len(output) != view.position:
        return []
    if request not in _prompts or _prompts[request][0] != prompt:
        _prompts[request] = prompt, spelling.join(spelling.of(request.vocabulary, prompt))
    prompt, prompt_text = _prompts[request]
    record = SequenceRecord(
        request=request.name,
        position=view.position,
        time=time.time(),
        tokens=output,
        pieces=tuple(spelling.of(request.vocabulary, output)),
        drafts=view.drafts,
        chain=str(request.chain),
        prompt=prompt,
        prompt_text=prompt_text,
        end_tokens=known_end_tokens(request.vocabulary),
    )
    return [record]


def _ranked(
    view: View, x: Array, p: Array, tops: list[int], drawn: Array
) -> list[tuple[tuple[Candidate, ...], tuple[Candidate, ...]]]:
    """Return each row's top tokens, and its figures for other rows' and for the drawn token."""
    xp = view.xp
    tokens = sorted({*_leaders(xp, x, max(tops)).flat, *drawn.tolist()} - {-1})
    places, texts = xp.upload(np.array(tokens)), spelling.of(view.request.vocabulary, tokens)
    rows = []
    for values, shares in zip(x[:, places].tolist(), p[:, places].tolist(), strict=True):
        order = sorted(range(len(tokens)), key=lambda n, values=values: -values[n])  # type: ignore[misc]
        shares = [
            _rounded(s) if v > -math.inf else None for v, s in zip(values, shares, strict=True)
        ]
        rows.append([Candidate(int(tokens[n]), texts[n], shares[n]) for n in order])
    leaders = [
        tuple(one for one in row[:top] if one.probability is not None)
        for row, top in zip(rows, tops, strict=True)
    ]
    wanted = {one.token for top in leaders for one in top} | {*drawn.tolist()}
    return [
        (top, tuple(one for one in row[len(top) :] if one.token in wanted))
        for row, top in zip(rows, leaders, strict=True)
    ]


def _leaders(xp: Ops, x: Array, count: int) -> Array:
    """Return the ids of each row's `count` best tokens on the host, without sorting the row."""
    vocab = x.shape[1]
    count = min(count, vocab)
    edge, ids = xp.largest(x, count)[:, -1:], xp.astype(xp.arange(vocab), "int32")
    tiers = xp.astype(x > edge, "int32") + xp.astype(x >= edge, "int32")
    return -np.array(xp.largest(tiers * vocab - ids, count).tolist()) % vocab


def _rounded(value: float) -> float:
    """Round to six digits. The rest is float32 noise, and would double a file's size."""
    return float(f"{max(value, 0.0):.6g}")


def _rules(point: Point, branches: Sequence[str], is_forced: bool) -> tuple[Rule, ...]:
    """Return the rules that acted. A forced text goes on even where its branch no longer runs."""
    ran, rules = iter(branches), list[Rule]()
    for is_when, cases in point.rules:
        branch = next(ran, "") if is_when else ""
        rules += cases.get("forced" if is_forced else branch, cases[""])
    return tuple(rules)


def _branches(view: View, point: Point) -> tuple[str, ...]:
    return tuple("then" if view.holds(tests) else "otherwise" for tests in point.gates)
