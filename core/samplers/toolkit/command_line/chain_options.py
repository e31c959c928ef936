"""Defines and reads the options that choose a chain and its grammar."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from samplers.chain import Chain, Sampler
from samplers.chain.registry import known_samplers
from samplers.errors import SamplerError, quote
from samplers.reading import read_typed
from samplers.toolkit.command_line.printing import print_note
from samplers.toolkit.command_line.standard_input import read_piped_text, read_standard_input

if TYPE_CHECKING:
    from samplers.settings.reader import Reading

_DEFAULT_WITH_GRAMMAR = "min_p(0.1) | temperature(0.7)"
_DEFAULT = f'dry(0.8, scope="output") | {_DEFAULT_WITH_GRAMMAR}'
_CHOICES_BYTES = 16 * 2**20
_LINE = re.compile(r"[^\r\n]+")


def add_chain_options(parser: argparse.ArgumentParser, action: str) -> None:
    either = parser.add_mutually_exclusive_group()
    about = f"the samplers (default: {_DEFAULT}; without dry if a grammar is given)"
    either.add_argument("--chain", action=action, metavar="TEXT", help=about)
    about = "a preset file, FILE#MODEL for one model of an .ini, or - for standard input"
    either.add_argument("--preset", metavar="FILE", help=about)
    add_dialect(parser)
    either = parser.add_mutually_exclusive_group()
    about = "a JSON Schema that the output must meet, or - for standard input"
    either.add_argument("--schema", metavar="FILE", help=about)
    either.add_argument("--regex", metavar="PATTERN", help="a pattern for the whole output")
    about = "the possible outputs, one on each line, or - for standard input"
    either.add_argument("--choices", metavar="FILE", help=about)


def add_dialect(parser: argparse.ArgumentParser) -> None:
    about = "the tool that the settings were written for, such as llamacpp (default: detected)"
    parser.add_argument("--dialect", metavar="D", help=about)


def chosen_chain(options: argparse.Namespace) -> Chain:
    """Return the chain that the parsed options ask for."""
    piped = ["prompt"] if getattr(options, "is_prompt_piped", False) else []
    piped += [name for name in ("preset", "schema", "choices") if getattr(options, name) == "-"]
    if len(piped) > 1:
        raise SamplerError(
            f"Standard input can hold the {piped[0]} or the {piped[1]}, but not both."
        )
    grammar, is_file = _grammar(options), options.preset is not None
    source = options.preset if is_file else options.chain
    if source is None:
        # Structured text repeats itself, and DRY would push the model off the tokens that close it.
        source = _DEFAULT if grammar is None else _DEFAULT_WITH_GRAMMAR
    chain = read(source, options.dialect, is_file).chain
    return chain if grammar is None else grammar | chain


def read(source: str, dialect_name: str | None, is_file: bool) -> Reading:
    """Read a preset file or typed settings, and print their warnings as plain lines."""
    from samplers.settings.dialects import find_dialect
    from samplers.settings.files import looks_typed, read_bytes, read_file, split_choice

    dialect = None if dialect_name is None else find_dialect(dialect_name)
    if is_file and source == "-":
        reading = read_bytes(read_standard_input("preset"), "standard input", dialect)
    # `samplers check` guesses `is_file`, and `min_p=0.05` looks much like a file's name.
    elif (is_file and not looks_typed(source)) or split_choice(source)[1] is not None:
        reading = read_file(source, dialect)
    else:
        reading = read_typed(source, dialect)
    for warning in reading.warnings:
        print_note("warning", warning)
    return reading


def _grammar(options: argparse.Namespace) -> Sampler | None:
    if options.schema is not None:
        return _rule("json_schema", _schema_text(options.schema))
    if options.choices is not None:
        return _rule("choice", _lines(options.choices))
    return None if options.regex is None else _rule("regex", options.regex)


def _rule(name: str, source: str | list[str]) -> Sampler:
    """Return the grammar sampler of this name. It is looked up, as the core imports no plugin."""
    kind: Callable[..., Sampler] | None = known_samplers().get(name)
    if kind is None:
        raise SamplerError("The grammars plugin did not load. Reinstall samplers.")
    return kind(source)


def _lines(path: str) -> list[str]:
    """Return the lines of a file of choices that are not empty."""
    if path == "-":
        return _LINE.findall(read_piped_text("list of choices"))
    try:
        with open(path, "rb") as file:
            data = file.read(_CHOICES_BYTES + 1)
        if len(data) <= _CHOICES_BYTES:
            return _LINE.findall(data.decode("utf-8-sig"))
        reason = "A file of choices may have at most 16 MiB."
    except UnicodeDecodeError:
        reason = "Not UTF-8 text. Save the file as UTF-8."
    except (OSError, ValueError) as error:
        reason = f"{getattr(error, 'strerror', error)}."
    raise SamplerError(f"--choices {quote(path)}: {reason}")


def _schema_text(path: str) -> str:
    from samplers.settings.files import read_text

    try:
        return read_piped_text("schema") if path == "-" else read_text(path, "schema")
    except SamplerError as error:
        raise SamplerError(f"--schema {quote(path)}: {error}") from None
