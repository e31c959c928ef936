"""`samplers generate`. The work is done by an engine's plugin, which the core never imports."""

import argparse
from collections.abc import Callable
from importlib.util import find_spec

from samplers import hooks
from samplers.chain import Chain
from samplers.commands import chain_options
from samplers.errors import SamplerError, quote

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Stream a model's completion of a prompt to standard output."""
    add_options(parser)
    return _run


def add_options(
    parser: argparse.ArgumentParser, prompts: str | None = None, chains: str = "store"
) -> None:
    """`prompts` is the prompt's `nargs`, and `chains` the `action` of `--chain`."""
    add, about = parser.add_argument, "goes in the model's chat template, if any"
    add("prompt", nargs=prompts, type=_text, metavar="PROMPT", help=about)
    add(
        "--model", default=_MODEL, metavar="M", help="a hub name or a folder (default: %(default)s)"
    )
    engines = "default: mlx if mlx-lm is installed and torch is not, else transformers"
    add("--engine", choices=sorted(hooks.engines()), default=default_engine(), help=engines)
    chain_options.add(parser, chains)
    add("--seed", type=int, metavar="N", help="makes the text repeatable")
    add("--max-tokens", type=_count, default=256, metavar="N", help="default: %(default)s")


def _run(options: argparse.Namespace) -> None:
    chain = chain_options.chosen(options)
    complete(options, chain, options.seed, lambda text: print(text, end="", flush=True))
    print()


def complete(
    options: argparse.Namespace, chain: Chain, seed: int | None, write: Callable[[str], object]
) -> list[int]:
    if options.engine not in hooks.engines():
        raise SamplerError(f"The {options.engine} plugin did not load. Reinstall samplers.")
    return hooks.engines()[options.engine](
        options.prompt,
        model=options.model,
        chain=chain,
        seed=seed,
        max_tokens=options.max_tokens,
        write=write,
    )


def default_engine() -> str:
    # mlx-lm reads its tokenizers with transformers, so only torch tells the two engines apart.
    has_mlx = find_spec("mlx_lm") and find_spec("transformers")
    return "mlx" if has_mlx and not find_spec("torch") else "transformers"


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
