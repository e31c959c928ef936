"""The `samplers` command. Its subcommands come from the `register_commands` hook."""

from __future__ import annotations

import argparse
import inspect
import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import NoReturn

from samplers import hooks
from samplers.errors import SamplerError, warn
from samplers.toolkit.command_line.printing import print_note, printable

# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_LONGEST_USAGE_ERROR = 200


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model may write what the terminal cannot show
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_note("warning", message)
            options = _read(sys.argv[1:] if arguments is None else list(arguments))
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would report the same fault again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _fail("the output was closed", _PIPE_CLOSED)
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except (SamplerError, OSError) as error:
        return _fail(str(error), 1)
    except Exception:  # an engine's error may quote the input too
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        return 1
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        sys.exit(_fail(f"{message[:_LONGEST_USAGE_ERROR]} (see {self.prog} --help)", 2))


def _read(words: list[str]) -> argparse.Namespace:
    """Parse the arguments. `serve` passes on all that follows `--` to its engine."""
    if words[:1] != ["serve"] or "--" not in words:
        return _parser().parse_args(words)
    options = _parser().parse_args(words[: words.index("--")])
    options.passed_on = words[words.index("--") + 1 :]
    return options


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="samplers", description="LLM sampling rules for any engine.")
    commands = parser.add_subparsers(title="commands", required=True)
    for name, configure in hooks.commands().items():
        about = inspect.getdoc(configure) or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        command.set_defaults(run=_configured(command, configure))
    return parser


def _configured(
    command: argparse.ArgumentParser, configure: Callable[..., Callable[..., None]]
) -> Callable[..., None]:
    """Return the function that runs a command. One plugin's fault does not stop the others."""
    try:
        return configure(command)
    except Exception as error:
        fault = f"The plugin behind `{command.prog}` failed: {error!r}. Upgrade or remove it."
        warn(fault)
        return lambda options: sys.exit(_fail(fault, 1))


def _fail(message: str, status: int) -> int:
    print_note("samplers", message)
    return status
