"""`samplers list`. All that it shows comes from the samplers' own fields and docstrings."""

import argparse
import inspect
from collections.abc import Callable

from samplers.chain import Sampler
from samplers.chain.arguments import REQUIRED, Argument, arguments_of
from samplers.chain.registry import known_samplers
from samplers.chain.syntax import write_literal
from samplers.toolkit.command_line import printable


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Show every sampler, with its arguments and what it does."""
    parser.add_argument("--markdown", action="store_true", help="the full reference, in Markdown")
    return _run


def _run(options: argparse.Namespace) -> None:
    describe = _as_markdown if options.markdown else _as_text
    print(printable("\n\n".join(map(describe, known_samplers().values()))))


def _as_text(sampler: type[Sampler]) -> str:
    arguments = arguments_of(sampler)
    width = max((len(argument.name) for argument in arguments), default=0)
    lines = [f"    {a.name:{width}}  {a.allowed}. {a.description}".rstrip() for a in arguments]
    summary = _meaning(sampler).partition("\n")[0]
    return "\n".join([_signature(sampler), f"  {summary}", *lines])


def _as_markdown(sampler: type[Sampler]) -> str:
    rows = [f"| `{a.name}` | {a.allowed} | {a.description} |" for a in arguments_of(sampler)]
    table = ["| Argument | Allowed | Notes |", "| --- | --- | --- |", *rows] if rows else []
    parts = [
        f"### {sampler.text_name}",
        f"`{_signature(sampler)}`, or the class `{sampler.__name__}`",
        _meaning(sampler),
        "\n".join(table),
    ]
    return "\n\n".join(filter(None, parts))


def _meaning(sampler: type[Sampler]) -> str:
    return inspect.cleandoc(sampler.__doc__ or "")


def _signature(sampler: type[Sampler]) -> str:
    return f"{sampler.text_name}({', '.join(map(_parameter, arguments_of(sampler)))})"


def _parameter(argument: Argument) -> str:
    if argument.default is REQUIRED:
        return argument.name
    return f"{argument.name}={write_literal(argument.default)}"
