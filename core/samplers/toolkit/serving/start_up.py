"""What a server's processes do once, before the first request."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

from samplers.batch import Batch
from samplers.chain import Chain
from samplers.errors import SamplerError
from samplers.reading import parse
from samplers.rules.repeats import Dry
from samplers.rules.truncation import TopP

_GRAMMAR = """json_schema('{"type": "string"}', after="</think>")"""


def warm_up_chains(tokenizer: Any) -> list[Chain]:
    """Build the tokenizer's tables. Returns chains that use every kernel, for a worker to run."""
    chains = []
    plain = (Dry(0.8, breakers=()) if tokenizer is None else Dry(0.8)) | TopP(0.9)
    for text in str(plain), f"{_GRAMMAR} | {plain}":
        # A request that needs what has failed will be told why.
        with contextlib.suppress(SamplerError):
            Batch(tokenizer).add(0, text, end_tokens=[0])
            chains.append(parse(text))
    return chains


def warn_of_every_ending() -> None:
    """Python would show each reason only for the first request that a grammar ends for it."""
    warnings.filterwarnings("always", category=RuntimeWarning, module=r"samplers\.batch\.masks\.")
