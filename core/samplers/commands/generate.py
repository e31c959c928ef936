"""`samplers generate`: streams a completion from an engine's plugin."""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

from samplers.errors import EarlyEndWarning, SamplerError
from samplers.toolkit.command_line import add_generation_options, chosen_chain, complete, printable


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Stream a model's completion of a prompt to standard output."""
    add_generation_options(parser)
    return _run


def _run(options: argparse.Namespace) -> None:
    chain, show_warning = chosen_chain(options), warnings.showwarning
    endings: list[Warning | str] = []

    def on_warning(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if issubclass(category, EarlyEndWarning):
            endings.append(message)
        else:
            show_warning(message, category, *place)

    with warnings.catch_warnings():
        warnings.simplefilter("always", EarlyEndWarning)  # the exit status must not hang on -W
        warnings.showwarning = on_warning  # type: ignore[assignment]
        complete(options, chain, options.seed, _write)
    print(flush=True)
    if endings:
        raise SamplerError(f"The output ended before its grammar was met. {endings[0]}")


def _write(text: str) -> None:
    print(printable(text), end="", flush=True)
