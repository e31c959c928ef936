"""The `samplers` command. Its subcommands come from the `register_commands` hook."""

from __future__ import annotations

import argparse
import inspect
import io
import os
import shlex
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from samplers import hooks
from samplers.chain.registry import known_samplers
from samplers.errors import SamplerError, warn
from samplers.toolkit.command_line.printing import print_note, printable

# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_LONGEST_USAGE_ERROR = 200


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model may write what the terminal cannot show
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_note("warning", message)
            options = _parse(sys.argv[1:] if arguments is None else list(arguments))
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


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version  # slow to import

        print("samplers", version("samplers"))
        parser.exit()


def _parse(words: list[str]) -> argparse.Namespace:
    """Parse the arguments. `serve` passes on all that follows `--` to its engine."""
    parser, passed_on = _parser(), None
    if not words:
        return argparse.Namespace(run=lambda options: parser.print_help())
    if words[0] == "serve" and "--" in words:
        words, passed_on = words[: words.index("--")], words[words.index("--") + 1 :]
    elif words[0] == "check":
        words = ["check", *_join_flags(words[1:])]
    options, unknown = parser.parse_known_args(words)
    if unknown:
        hint = _hint(unknown, options)
        # An unknown flag's value is taken for the prompt, which leaves the real prompt over.
        flags = [word for word in unknown if word.startswith("--")] or unknown
        message = f"unrecognized arguments: {' '.join(flags):.100}{hint}"
        command = "" if words[0].startswith("-") else f" {words[0]}"
        sys.exit(_fail(f"{message} (see samplers{command} --help)", 2))
    if passed_on is not None:
        options.passed_on = passed_on
    return options


def _join_flags(words: list[str]) -> list[str]:
    """Return the arguments of `check`, with flags such as `--temp 0.7` joined into its source."""
    if {"--", "-h", "--help"} & set(words):
        return words
    own = _Parser(prog="samplers check", add_help=False)
    own.add_argument("--dialect")
    options, rest = own.parse_known_args(words)
    if not rest or not rest[0].startswith("-"):
        return words
    dialect = [] if options.dialect is None else [f"--dialect={options.dialect}"]
    return [*dialect, "--", rest[0] if len(rest) == 1 else shlex.join(rest)]


def _hint(unknown: list[str], options: argparse.Namespace) -> str:
    """Return a sentence that says where unknown flags belong, or an empty string."""
    if hasattr(options, "passed_on"):
        return ". Sampling parameters go in a request or in --config, and the engine's after --"
    if hasattr(options, "chain") and any(map(_is_sampling_flag, unknown)):
        return ". Sampling parameters go in --chain, as in --chain 'top_k(40) | temperature(0.7)'"
    if hasattr(options, "max_tokens") and any(word.startswith("--max") for word in unknown):
        return ". Did you mean --max-tokens?"
    return ""


def _is_sampling_flag(word: str) -> bool:
    name = word.partition("=")[0].lstrip("-").replace("-", "_")
    if not word.startswith("--") or not name:
        return False
    is_like_a_sampler = any(one.startswith(name) or one in name for one in known_samplers())
    return is_like_a_sampler or name.startswith(("rep", "dynatemp"))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="samplers", description="LLM sampling rules for any engine.")
    parser.add_argument(
        "--version",
        action=_ShowVersion,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version",
    )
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
