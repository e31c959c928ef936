"""Renders a request's trace as plain text, escaping whatever comes from a model or a file."""

from collections.abc import Iterator, Sequence

from samplers_trace.explain.story import Step, Story, candidates, decision, has_changed, stage_name
from samplers_trace.records import LogitsRecord

_NAMED = 3  # candidates for each thing that a sampler did
_DEMOTION = 0.001  # the least loss of probability that is named
_PROMPT = 200  # characters from its end
_WIDEST = 32  # of the column of samplers


def lines(story: Story) -> Iterator[str]:
    yield f"Request {escaped(story.name)}: {escaped(story.chain) or 'no samplers recorded'}"
    if story.prompt:
        yield f"Prompt: {'...' * (len(story.prompt) > _PROMPT)}{story.prompt[-_PROMPT:]!r}"
    if story.text:
        yield f"Text: {story.text!r}"
    names = {stage_name(record) for step in story.steps for record in step.records}
    width = min(max(map(len, names), default=0), _WIDEST)
    for step in story.steps:
        yield ""
        yield f"{step.position:>4}  {_outcome(step)}"
        for before, record in step.pairs():
            name, what = escaped(stage_name(record)), _effect(before, record)
            what = "; ".join(filter(None, [escaped(decision(record)), what]))
            yield f"      {name:{width}}  {record.alive:>7,} alive  {what}"
    yield ""
    yield from _summary(story)


def escaped(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _outcome(step: Step) -> str:
    if step.token is None:
        return "(the trace does not say which token won)"
    if not step.records:
        return f"{step.piece!r} (no record of the logits)"
    first, last = step.records[0], step.records[-1]
    outcome = f"{step.piece!r} won with {_standing(step, last)}"
    if any(record.forced for record in step.records):
        outcome = f"{step.piece!r} was forced"
    if not last.ends_chain:
        outcome += " at the last logger"
    if len(step.records) > 1:
        start = "the first logger saw" if first.after else "the model gave it"
        outcome += f"; {start} {_standing(step, first)}"
    return outcome


def _standing(step: Step, record: LogitsRecord) -> str:
    winner = step.winner(record)
    share = _percent(winner.probability or 0) if winner else "a share that was not recorded"
    if winner in record.top:
        return f"{share} (rank {record.top.index(winner) + 1})"
    return f"{share} (not in the top {len(record.top)})"


def _effect(before: LogitsRecord | None, record: LogitsRecord) -> str:
    if not record.after:
        leaders = ", ".join(
            f"{c.text!r} {_percent(c.probability or 0)}" for c in record.top[:_NAMED]
        )
        return f"entropy {record.entropy:.2f}; leading {leaders}"
    if not has_changed(record):
        return "no change"
    now = {one.token: one.probability for one in candidates(record)}
    known = [one for one in candidates(before) if one.token in now] if before else []
    fates = [(one.text, one.probability, now[one.token]) for one in known if one.probability]
    dropped = [f"{text!r} {_percent(old)}" for text, old, new in fates if new is None][:_NAMED]
    losses = [(old - new, text, old, new) for text, old, new in fates if new is not None]
    demoted = [
        f"{text!r} {_percent(old)} -> {_percent(new)}"
        for loss, text, old, new in sorted(losses, reverse=True)[:_NAMED]
        if loss >= _DEMOTION
    ]
    parts = [f"moved {_percent(record.moved_mass)}"]
    if record.dropped:
        parts = [
            f"removed {_percent(record.removed_mass)}",
            f"dropped {_some(dropped, record.dropped)}",
        ]
    return "; ".join(parts + ([f"demoted {', '.join(demoted)}"] if demoted else []))


def _some(named: Sequence[str], count: int) -> str:
    if not named:
        return f"{count:,}"
    return ", ".join(named) + (f" and {count - len(named):,} more" if count > len(named) else "")


def _summary(story: Story) -> Iterator[str]:
    summaries = story.summaries()
    if not summaries:
        yield "Summary: no sampler stands before a log_logits() in this chain."
        return
    width = min(max(len("Summary"), *(len(summary.samplers) for summary in summaries)), _WIDEST)
    yield f"{'Summary':{width}}  {'changed':>13}  new leader  mean alive  mean removed  mean moved"
    for one in summaries:
        changed = f"{one.changed} of {one.steps}"
        yield (
            f"{escaped(one.samplers):{width}}  {changed:>13}  {one.overruled:>10}  "
            f"{one.alive:>10,.1f}  {_percent(one.removed):>12}  {_percent(one.moved):>10}"
        )
    for one in summaries:
        if not one.changed:
            yield f"{escaped(one.samplers)} never changed anything."


def _percent(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{100 * share:.{3 if share >= 0.01 else 2}g}%"
