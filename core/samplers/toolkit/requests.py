"""What an adapter needs to know of a request, and the refusals that engines have in common."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from samplers.batch.compiling import EndTokens
from samplers.errors import Refusal
from samplers.reading import ChainLike, parse
from samplers.vocabulary import Vocabulary, known_end_tokens
from samplers.vocabulary.token_index import index_of


def end_tokens_of(tokenizer: Any, given: EndTokens) -> tuple[int, ...]:
    """Return the checked end tokens: those given, or else the tokenizer's, or else none."""
    return known_end_tokens(Vocabulary(tokenizer, given))


def vocabulary_size(tokenizer: Any) -> int:
    """Return one more than the tokenizer's highest id."""
    return index_of(tokenizer).size


def refuse_memory(chains: Iterable[ChainLike], obstacle: str, fix: str | None = None) -> None:
    """Refuse any chain with memory, which `obstacle`, such as beam search, would corrupt.

    `fix` says how to do without the obstacle, if the caller can.
    """
    if any(parse(chain).has_memory for chain in chains):
        advice = f"{fix}, or take" if fix else "Take"
        raise Refusal(
            f"mirostat and adaptive_p remember their earlier draws, so they cannot run under "
            f"{obstacle}. {advice} them out of the chain."
        )
