"""Defines the options of a command that generates text, and runs an engine's plugin on them."""

import argparse
import contextlib
from collections.abc import Callable
from typing import Any

from samplers import hooks
from samplers.chain import Chain
from samplers.errors import SamplerError, quote
from samplers.toolkit.command_line.chain_options import add_chain_options
from samplers.toolkit.command_line.progress import waiting
from samplers.toolkit.command_line.standard_input import read_piped_text

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def add_generation_options(
    parser: argparse.ArgumentParser, prompts: str | None = None, chains: str = "store"
) -> None:
    """Add the options. `prompts` is the prompt's `nargs`, and `chains` the action of `--chain`."""
    add = parser.add_argument
    about = "goes in the model's chat template, if any; - reads standard input"
    add("prompt", nargs=prompts, type=_text, action=_StorePrompt, metavar="PROMPT", help=about)
    add(
        "--model",
        default=DEFAULT_MODEL,
        metavar="M",
        help="a hub name or a folder (default: %(default)s)",
    )
    engines = "default: the one that suits what is installed, here %(default)s"
    add("--engine", choices=sorted(hooks.engines()), default=default_engine(), help=engines)
    add_chain_options(parser, chains)
    add("--seed", type=int, metavar="N", help="makes the text repeatable")
    add("--max-tokens", type=_count, default=256, metavar="N", help="default: %(default)s")


def complete(
    options: argparse.Namespace, chain: Chain, seed: int | None, write: Callable[[str], object]
) -> list[int]:
    """Complete the options' prompt, pass the text to `write`, and return its token ids."""
    if options.engine not in hooks.engines():
        raise SamplerError("No engine's plugin has loaded. Reinstall samplers.")
    # One wait covers the imports, the download, the weights and the prompt, up to the first text.
    with contextlib.ExitStack() as wait:
        wait.enter_context(waiting(f"starting {options.model}"))

        def end_wait_and_write(text: str) -> object:
            wait.close()
            return write(text)

        return hooks.engines()[options.engine].generate(
            options.prompt,
            model=options.model,
            chain=chain,
            seed=seed,
            max_tokens=options.max_tokens,
            write=end_wait_and_write,
        )


def default_engine() -> str:
    """Return the name of the engine that best suits what is installed."""
    engines = hooks.engines()
    return max(engines, key=lambda name: engines[name].rank(), default="")


class _StorePrompt(argparse.Action):
    """Stores the prompt. For `-` that is standard input, without its last line break."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if values == "-":
            text = read_piped_text("prompt")
            values, namespace.is_prompt_piped = text.removesuffix("\n").removesuffix("\r"), True
        namespace.prompt = values


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer, 1 or more; got {quote(text)}")
    return int(text)


def _text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise argparse.ArgumentTypeError("must be valid UTF-8") from None
    return text
