"""`samplers generate`. The work is done by an engine's plugin, which the core never imports."""

import argparse
from collections.abc import Callable

from samplers.toolkit.command_line import add_generation_options, chosen_chain, complete


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Stream a model's completion of a prompt to standard output."""
    add_generation_options(parser)
    return _run


def _run(options: argparse.Namespace) -> None:
    chain = chosen_chain(options)
    complete(options, chain, options.seed, lambda text: print(text, end="", flush=True))
    print()
