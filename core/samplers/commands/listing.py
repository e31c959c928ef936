"""`samplers list`: describes the samplers, from their own fields and docstrings."""

import argparse
import inspect
import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from samplers.chain import Sampler
from samplers.chain.arguments import REQUIRED, Argument, argument_lines, arguments_of
from samplers.chain.registry import known_samplers
from samplers.chain.syntax import write_literal
from samplers.errors import SamplerError, quote, suggestion
from samplers.toolkit.command_line import printable


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Show every sampler with its arguments, or one sampler in full."""
    parser.add_argument("name", nargs="?", metavar="NAME", help="a sampler, such as min_p")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--markdown", action="store_true", help="the reference, in Markdown")
    either.add_argument("--json", action="store_true", help="a JSON list, or for NAME one object")
    return _run


def _run(options: argparse.Namespace) -> None:
    is_one = options.name is not None
    samplers = [_find(options.name)] if is_one else list(known_samplers().values())
    if options.json:
        records = [_as_record(sampler) for sampler in samplers]
        entries = [json.dumps(records[0] if is_one else records, indent=2, default=str)]
    elif options.markdown:
        entries = _reference(samplers)
    else:
        entries = [_as_text(sampler, in_full=is_one) for sampler in samplers]
    print(printable("\n\n".join(entries)))


def _find(name: str) -> type[Sampler]:
    """Return the sampler that has this name in chain text or in Python."""
    known = known_samplers()
    by_class = {sampler.__name__: sampler for sampler in known.values()}
    if sampler := known.get(name.replace("-", "_")) or by_class.get(name):
        return sampler
    raise SamplerError(
        f"Unknown sampler {quote(name)}.{suggestion(name, known)} `samplers list` shows them all."
    )


def _as_text(sampler: type[Sampler], in_full: bool) -> str:
    lines = [f"    {line}" for line in argument_lines(sampler)]
    summary, *details = _description(sampler).split("\n")
    if in_full:
        details += ["", f"In Python it is the class {_package(sampler)}.{sampler.__name__}."]
        lines += [f"  {line}".rstrip() for line in details]
    return "\n".join([_signature(sampler), f"  {summary}", *lines])


def _as_record(sampler: type[Sampler]) -> dict[str, Any]:
    return {
        "name": sampler.text_name,
        "class": sampler.__name__,
        "package": _package(sampler),
        "signature": _signature(sampler),
        "summary": _description(sampler).partition("\n")[0],
        "description": _description(sampler),
        "arguments": [
            {
                "name": argument.name,
                "required": argument.default is REQUIRED,
                **({} if argument.default is REQUIRED else {"default": argument.default}),
                "allowed": argument.allowed,
                "description": argument.description,
            }
            for argument in arguments_of(sampler)
        ],
    }


def _reference(samplers: list[type[Sampler]]) -> list[str]:
    """Return the Markdown sections. An argument that several samplers share is described once."""
    uses = Counter(
        (a.name, _bullet(a)) for one in samplers for a in arguments_of(one) if a.description
    )
    shared: dict[str, str] = {}
    for (name, bullet), count in uses.most_common():
        if count > 2:
            shared.setdefault(name, bullet)
    sections = [_as_markdown(sampler, shared) for sampler in samplers]
    if shared:
        sections.append("### Shared arguments\n\n" + "\n".join(sorted(shared.values())))
    return sections


def _as_markdown(sampler: type[Sampler], shared: dict[str, str]) -> str:
    bullets = {argument.name: _bullet(argument) for argument in arguments_of(sampler)}
    lines = [bullet for name, bullet in bullets.items() if shared.get(name) != bullet]
    if linked := [f"`{name}`" for name, bullet in bullets.items() if shared.get(name) == bullet]:
        lines.append(f"- {', '.join(linked)}: see [shared arguments](#shared-arguments).")
    parts = [
        f"### {sampler.text_name}",
        f"`{_signature(sampler)}`, class `{_package(sampler)}.{sampler.__name__}`",
        _description(sampler),
        "\n".join(lines),
    ]
    return "\n\n".join(filter(None, parts))


def _bullet(argument: Argument) -> str:
    allowed = re.sub(r"^an? ", "", argument.allowed)
    allowed = allowed.replace("number that is finite", "finite number")
    allowed = allowed.replace("number that is above", "number above")
    allowed = allowed.replace("number that is at least", "number, at least")
    return f"- `{argument.name}`: {allowed}. {argument.description}".rstrip()


def _package(sampler: type[Sampler]) -> str:
    return sampler.__module__.partition(".")[0]


def _description(sampler: type[Sampler]) -> str:
    return inspect.cleandoc(sampler.__doc__ or "")


def _signature(sampler: type[Sampler]) -> str:
    return f"{sampler.text_name}({', '.join(map(_parameter, arguments_of(sampler)))})"


def _parameter(argument: Argument) -> str:
    if argument.default is REQUIRED:
        return argument.name
    return f"{argument.name}={write_literal(argument.default)}"
