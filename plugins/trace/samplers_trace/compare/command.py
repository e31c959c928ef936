"""Implements `samplers compare`: checks its options, generates, and writes the results."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from samplers import Chain, SamplerError, parse
from samplers.toolkit import extras, quote
from samplers.toolkit.command_line import DEFAULT_MODEL, printable
from samplers_trace.compare import prompts, spreadsheet, terminal
from samplers_trace.compare.results import Comparison


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Run chains on the same prompts and seeds, and measure their texts.

    It reports diversity, repetition, length, the model's own log-probability and the tokens kept.
    The model runs in transformers, on the CPU.
    """
    add = parser.add_argument
    about = "the samplers; give it once for each chain"
    add("--chain", action="append", required=True, metavar="TEXT", help=about)
    about = (
        "one prompt on each line, or - for standard input; "
        "in a .jsonl file, a JSON string or an object with a prompt"
    )
    add("--prompts", required=True, metavar="FILE", help=about)
    about = "a hub name or a folder (default: %(default)s)"
    add("--model", default=DEFAULT_MODEL, metavar="M", help=about)
    about = "texts for each prompt; every chain gets the same seeds (default: %(default)s)"
    add("--seeds", type=_count, default=3, metavar="N", help=about)
    add("--max-tokens", type=_count, default=128, metavar="N", help="default: %(default)s")
    about = "texts generated together; lower it to save memory (default: %(default)s)"
    add("--batch-size", type=_count, default=64, metavar="N", help=about)
    add("--html", metavar="FILE", help="also write a report: one page that needs no network")
    add("--csv", metavar="FILE", help="also write each text and its figures as a row")
    return _run


def _run(options: argparse.Namespace) -> None:
    _check_paths(options)
    chains = [_parsed(text) for text in options.chain]
    asked = prompts.read(options.prompts)
    generating = extras.load(
        "samplers_trace.compare.generating", "transformers", ("torch", "tqdm", "transformers")
    )
    texts = generating.generate(
        options.model, chains, asked, options.seeds, options.max_tokens, options.batch_size
    )
    names = [str(chain) or "(no samplers)" for chain in chains]
    comparison = Comparison(options.model, options.max_tokens, names, asked, texts)
    # Files first: a pager may close the output early.
    if options.csv:
        spreadsheet.write(options.csv, comparison)
        print(f"Wrote {printable(options.csv)}", file=sys.stderr)
    if options.html:
        from samplers_trace.compare import report  # only the `transformers` extra brings Jinja

        Path(options.html).write_text(report.page(comparison), encoding="utf-8")
        print(f"Wrote {printable(options.html)}", file=sys.stderr)
    print(*terminal.lines(comparison), sep="\n")


def _parsed(text: str) -> Chain:
    try:
        return parse(text)
    except SamplerError as error:
        raise SamplerError(f"--chain {quote(text)}: {error}") from None


def _check_paths(options: argparse.Namespace) -> None:
    """Refuse a file that cannot be written, so that nobody waits for a run only to lose it."""
    written = [path for path in (options.html, options.csv) if path is not None]
    for path in written:
        folder = os.path.dirname(path) or "."
        is_writable = os.access(path if os.path.exists(path) else folder, os.W_OK)
        if not path or os.path.isdir(path) or not os.path.isdir(folder) or not is_writable:
            raise SamplerError(f"Cannot write {quote(path)}. Name a file in a writable folder.")
    paths = [os.path.realpath(path) for path in (*written, options.prompts)]
    if len({*paths}) < len(paths):
        raise SamplerError("--prompts, --html and --csv must name different files.")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer, 1 or more; got {quote(text)}")
    return int(text)
