"""Implements `samplers explain`."""

import argparse
import dataclasses
import functools
import os
import secrets
import sys
from collections.abc import Callable
from pathlib import Path

from samplers import Chain, SamplerError
from samplers.toolkit import limits, quote
from samplers.toolkit.command_line import add_generation_options, chosen_chain, complete, waiting
from samplers_trace import files
from samplers_trace.destinations import tracing
from samplers_trace.explain import report, terminal
from samplers_trace.explain.story import candidates, story_of
from samplers_trace.records import SequenceRecord
from samplers_trace.rules import LogLogits, LogSequence, without_loggers
from samplers_trace.trace import Trace

_MOST_SAMPLERS = (limits.SAMPLERS - 2) // 2  # a logger follows each, and two come first
_FOR_A_MODEL = (
    *("prompt", "model", "engine", "seed", "max_tokens"),
    *("chain", "preset", "dialect", "schema", "regex"),
)


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Generate, and show what each sampler did to each token.

    Give --chain twice to compare two chains on one prompt and seed.
    """
    add = parser.add_argument
    add_generation_options(parser, prompts="?", chains="append")
    add("--html", metavar="FILE", help="also write a report: one page that needs no network")
    add("--trace", metavar="FILE", help="also save the records, for --from")
    add("--from", dest="source", metavar="FILE", help="show a saved trace instead of generating")
    add("--request", action="append", metavar="NAME", help="with --from: show only this one")
    return functools.partial(_run, parser)


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    _check(parser, options)
    trace = _generated(options) if options.source is None else _loaded(options.source)
    stories = [story_of(trace, request) for request in options.request or trace.requests]
    # Files first: a pager may close the output early.
    if options.trace:
        shown = {story.name for story in stories}
        files.write(options.trace, (record for record in trace if record.request in shown))
    if options.html:
        Path(options.html).write_text(report.page(stories), encoding="utf-8")
    try:
        for number, story in enumerate(stories):
            print(*[""] * (number > 0), *terminal.lines(story), sep="\n", flush=True)
    finally:  # last, or the tokens would scroll it out of sight
        for what, path in ("trace", options.trace), ("report", options.html):
            if path:
                place = terminal.escaped(os.path.abspath(path))
                print(f"Wrote the {what} to {place}", file=sys.stderr)


def _check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.source is not None:
        if given := [n for n in _FOR_A_MODEL if getattr(options, n) != parser.get_default(n)]:
            option = "a PROMPT" if given[0] == "prompt" else f"--{given[0].replace('_', '-')}"
            raise SamplerError(f"--from shows a saved trace, so it cannot take {option}.")
    elif options.prompt is None:
        raise SamplerError("explain needs a PROMPT to continue, or --from FILE.")
    elif options.request:
        raise SamplerError("--request chooses from a saved trace, so it needs --from FILE.")
    if len(options.chain or ()) > 2:
        raise SamplerError("Give --chain once, or twice to compare two chains.")
    written = [path for path in (options.html, options.trace) if path is not None]
    paths = [os.path.realpath(path) for path in (*written, options.source) if path]
    if len({*paths}) < len(paths):
        raise SamplerError("--from, --trace and --html must name different files.")
    for path in written:  # so that nobody waits for a model only to be refused
        target = path if os.path.exists(path) else os.path.dirname(path) or "."
        if not path or os.path.isdir(path) or not os.access(target, os.W_OK):
            raise SamplerError(f"Cannot write {quote(path)}. Name a file in a writable folder.")


def _loaded(path: str) -> Trace:
    trace = Trace.load(path)
    if trace.skipped:
        print(f"warning: cut off or damaged lines skipped: {trace.skipped}", file=sys.stderr)
    if not trace.requests:
        raise SamplerError(
            f"{quote(path)} has no records. Put log_logits() and log_sequence() in the chain."
        )
    return trace


def _generated(options: argparse.Namespace) -> Trace:
    each = [argparse.Namespace(**vars(options) | {"chain": c}) for c in options.chain or [None]]
    chains = [_with_loggers(chosen_chain(one)) for one in each]
    # With a seed the library draws, so the loggers know the winner however far down it ranks.
    seed = secrets.randbelow(10**6) if options.seed is None else options.seed
    print(f"Generating with --seed {seed}", file=sys.stderr)
    whole = Trace()
    for number, chain in enumerate(chains, 1):
        with tracing() as trace, waiting(f"running {options.model}"):
            tokens = complete(options, chain, seed, write=lambda text: None)
        _add_last_token(trace, tokens)
        for record in trace:
            if isinstance(record, SequenceRecord):
                record = dataclasses.replace(record, model=options.model, seed=seed)
            whole._add(dataclasses.replace(record, request=f"{number}-seed{seed}"))
    return whole


def _with_loggers(chain: Chain) -> Chain:
    """Return the chain in running order, grammar first, with loggers around each sampler."""
    samplers = sorted(without_loggers(chain), key=lambda sampler: not Chain(sampler).has_grammar)
    if len(samplers) > _MOST_SAMPLERS:
        raise SamplerError(
            f"explain takes at most {_MOST_SAMPLERS} samplers; this chain has {len(samplers)}."
        )
    return Chain(LogSequence(), LogLogits(), *(sampler | LogLogits() for sampler in samplers))


def _add_last_token(trace: Trace, tokens: list[int]) -> None:
    """Add the final token to the trace, since no logger saw it.

    An engine that looks ahead has already shown every token, and perhaps one more.
    """
    for request in trace.requests:
        last, steps = trace.sequence(request), trace.logits(request)
        if last and (records := steps.get(len(tokens) - 1)):
            known = {one.token: one.text for one in candidates(records[-1])}
            texts = (*last.pieces, known.get(tokens[-1], f"<#{tokens[-1]}>"))[: len(tokens)]
            ended = dataclasses.replace(
                last, position=len(tokens), tokens=tuple(tokens), pieces=texts
            )
            trace._end(ended)
