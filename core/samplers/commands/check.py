"""`samplers check`: prints the chain that a preset or a piece of text would run."""

import argparse
import os
import sys
from collections.abc import Callable

from samplers.errors import SamplerError
from samplers.toolkit.command_line import chain_options, printable
from samplers.toolkit.serving.policy import Policy


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Print the chain that a preset file, chain text or JSON settings give.

    The dialect, the keys that were ignored, the defaults that the tool would have added, a high
    cost and any warnings go to standard error.
    """
    about = "a file, chain text, settings, flags such as --temp 0.7, or - for standard input"
    parser.add_argument("source", metavar="FILE_OR_TEXT", help=about)
    chain_options.add_dialect(parser)
    return _run


def _run(options: argparse.Namespace) -> None:
    reading = chain_options.read(options.source, options.dialect, is_file=_is_file(options.source))
    if reading.dialect:
        how = " (detected; --dialect names another)" if reading.is_detected else ""
        print(f"dialect: {reading.dialect}{how}", file=sys.stderr)
    if reading.ignored:
        # repr, so that a key cannot hold a line break or a terminal's control codes.
        print("ignored:", ", ".join(repr(key)[1:-1] for key in reading.ignored), file=sys.stderr)
    if reading.omitted_defaults:
        listing = ", ".join(reading.omitted_defaults)
        print(f"defaults that the tool would have added: {listing}", file=sys.stderr)
    if not reading.chain:
        print("the chain is empty: it leaves the logits as they are", file=sys.stderr)
    try:
        Policy().check_cost(list(map(Policy().bounded, reading.chain)))
    except SamplerError as error:
        print(f"a server would refuse it by default: {printable(error)}", file=sys.stderr)
    print(printable(reading.chain))


def _is_file(source: str) -> bool:
    """Return whether `source` looks like a path, so that a mistyped one is reported as missing."""
    if source == "-":
        return True
    if os.path.exists(source) or source.lower().endswith((".json", ".yaml", ".yml", ".txt")):
        return True
    return not any(mark in source for mark in "({") and any(mark in source for mark in "/\\.")
