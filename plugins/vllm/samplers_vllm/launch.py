"""Tells `samplers serve` how to start vLLM. It imports no engine."""

import itertools
from collections.abc import Callable
from typing import Any

from samplers import hookimpl

_PROCESSORS = "--logits-processors", "--logits_processors"


@hookimpl
def register_servers(register: Callable[..., None]) -> None:
    register("vllm", "vllm", _command)


def _command(launch: Any) -> list[str]:
    # vLLM keeps only the last use of that flag, so the user's processors join ours.
    processors, others = [], []
    is_listing = False
    for word in itertools.chain.from_iterable(map(_split, launch.arguments)):
        is_listing = word in _PROCESSORS or (is_listing and not word.startswith("-"))
        if not is_listing:
            others.append(word)
        elif word not in (*_PROCESSORS, "samplers_vllm:Processor"):
            processors.append(word)
    return [
        *("-m", "vllm.entrypoints.cli.main", "serve", launch.model),
        *("--host", launch.host, "--port", str(launch.port), *others),
        *("--middleware", "samplers_vllm.Middleware"),
        *(_PROCESSORS[0], *processors, "samplers_vllm:Processor"),
    ]


def _split(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith(_PROCESSORS) else [word]
