"""Tests whether a text carries a watermark."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from samplers import SamplerError
from samplers.toolkit import as_tokens, keyed_uniforms
from samplers_watermark.keys import read_secret
from samplers_watermark.rules import Watermark

THRESHOLD = 0.01
ENOUGH_TOKENS = 50  # with fewer, a marked text often goes unnoticed


@dataclasses.dataclass(frozen=True)
class Detection:
    """What the detector found in one text."""

    p_value: float
    """The chance that a text written without the secret scores at least as high."""
    tokens_scored: int
    """The number of tokens whose context is new. Only those are evidence."""
    verdict: Literal["marked", "not marked", "too short"]

    @property
    def is_marked(self) -> bool:
        """Return whether the p-value is at most 0.01."""
        return self.verdict == "marked"


def detect(
    text: str | Iterable[int], key: str, tokenizer: Any = None, *, context: int = 4
) -> Detection:
    """Test a text, or a list of token ids, for the mark of `watermark(key, context)`.

    Give it what the model wrote, without the prompt. A text needs the model's tokenizer.
    """
    mark = Watermark(key, context)
    secret, tokens = read_secret(mark.key), _tokens_of(text, tokenizer)
    contexts = sliding_window_view(np.r_[[-1] * mark.context, tokens], mark.context)[:-1]
    # A context that comes again has the same numbers, and so would count its evidence twice.
    _, firsts = np.unique(contexts, axis=0, return_index=True)
    uniforms = keyed_uniforms(secret, contexts[firsts], tokens[firsts]).astype(np.float64)
    p_value = _gamma_tail(len(firsts), -np.log1p(-uniforms).sum())
    if p_value <= THRESHOLD:
        return Detection(p_value, len(firsts), "marked")
    verdict: Any = "too short" if len(firsts) < ENOUGH_TOKENS else "not marked"
    return Detection(p_value, len(firsts), verdict)


def _tokens_of(text: str | Iterable[int], tokenizer: Any) -> Any:
    if isinstance(text, bytes | bytearray):
        raise SamplerError("text must be a string or a list of token ids. Decode the bytes first.")
    if isinstance(text, str):
        if tokenizer is None:
            raise SamplerError("A text needs the model's tokenizer. Pass it, or pass token ids.")
        encoded = tokenizer.encode(text, add_special_tokens=False)
        text = getattr(encoded, "ids", encoded)  # a bare Rust tokenizer returns an object
    return np.array(as_tokens("text", text), np.int64)


def _gamma_tail(shape: int, score: float) -> float:
    """Return the upper tail of Gamma(shape, 1): the chance of under `shape` Poisson events."""
    if not shape:
        return 1.0
    log_terms = np.cumsum(np.r_[-score, np.log(score / np.arange(1, shape))])
    return min(math.exp(np.logaddexp.reduce(log_terms)), 1.0)
