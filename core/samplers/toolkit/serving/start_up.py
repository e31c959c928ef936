"""What a server's processes do once, before the first request."""

from __future__ import annotations

import contextlib
import re
import warnings
from typing import Any

from samplers.batch import compiling, masks
from samplers.batch.masks import tracks
from samplers.chain import Chain
from samplers.chain.registry import known_samplers
from samplers.errors import SamplerError, warn
from samplers.rules.repeats import Dry
from samplers.rules.truncation import TopP
from samplers.toolkit.serving import metrics
from samplers.vocabulary.token_index import check_tokenizer


def readable_tokenizer(tokenizer: Any) -> Any:
    """Return an engine's tokenizer, or None with a warning if it lacks what we read."""
    try:
        if tokenizer is not None:
            check_tokenizer(tokenizer)
    except SamplerError:
        warn(
            f"samplers cannot read a {type(tokenizer).__name__}, so this server will refuse "
            "grammars, and chains with text in their arguments. Give token ids in place of text."
        )
        return None
    return tokenizer


def warm_up_chains(tokenizer: Any) -> list[Chain]:
    """Build the tokenizer's tables. Return chains that use every kernel, for a worker to run."""
    chains = []
    plain = (Dry(0.8, breakers=()) if tokenizer is None else Dry(0.8)) | TopP(0.9)
    slow = [kind.warm_up_text for kind in known_samplers().values() if kind.warm_up_text]
    for text in str(plain), *(f"{text} | {plain}" for text in slow):
        # A request that needs what has failed will be told why.
        with contextlib.suppress(SamplerError):
            chains.append(compiling.compile(text, tokenizer, end_tokens=[0]).chain)
    return chains


def report_early_endings() -> None:
    """Count each request that a grammar ends, and warn of it. Python would warn only once."""
    tracks.ending_listeners.add(metrics.count_early_ending)
    warnings.filterwarnings("always", category=RuntimeWarning, module=re.escape(masks.__name__))
