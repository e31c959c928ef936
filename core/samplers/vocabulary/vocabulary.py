"""`Vocabulary`: what a sampler may know about the tokens when it lowers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samplers.errors import SamplerError, quote
from samplers.primitives import Splits
from samplers.vocabulary.token_index import TokenIndex, index_of

_NO_SPLITS = Splits()


class Vocabulary:
    """The tokens' texts and the end tokens. A token's text keeps its leading space.

    `Sampler.lower` is given one. The constructor is not public.
    """

    def __init__(
        self, tokenizer: Any = None, end_tokens: int | Iterable[int] | None = None
    ) -> None:
        self._tokenizer = tokenizer
        if end_tokens is None:  # mlx-lm's wrapper knows several
            end_tokens = getattr(tokenizer, "eos_token_ids", None)
        if end_tokens is None:
            end_tokens = getattr(tokenizer, "eos_token_id", None)
        self._end_tokens = () if end_tokens is None else _as_ids(end_tokens)

    @property
    def end_tokens(self) -> tuple[int, ...]:
        """Return the ids on which the engine stops. Raises `SamplerError` if none is known."""
        if not self._end_tokens:
            raise SamplerError(
                "no end token is known. Pass end_tokens= or a tokenizer that has one."
            )
        return self._end_tokens

    @property
    def tokenizer(self) -> Any:
        """Return the tokenizer, or raise `SamplerError` if there is none.

        Use it in a `Mask`'s `start`, since `lower` may be called without a tokenizer.
        """
        if self._tokenizer is None:
            raise SamplerError("it needs a tokenizer. Pass tokenizer=.")
        return self._tokenizer

    def encode(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        """Return the ids of each text as the start of a text, without added special tokens."""
        return self._index_for(texts[0]).encode(self._tokenizer, texts) if texts else []

    def encode_within(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        """Return the ids of each text within a longer text, where SentencePiece adds no space."""
        return self._index_for(texts[0]).encode_within(self._tokenizer, texts) if texts else []

    def containing(self, text: str) -> NDArray[np.int64]:
        """Return the sorted ids of the tokens whose text contains `text`."""
        return self._index_for(text).texts(self._tokenizer).containing(text)

    def ending_with(self, text: str) -> NDArray[np.int64]:
        """Return the sorted ids of the tokens whose text ends with `text`."""
        return self._index_for(text).texts(self._tokenizer).ending_with(text)

    def check(self, argument: str, ids: Iterable[int]) -> None:
        """Refuse ids that lie outside the vocabulary, if its size is known."""
        highest = max(ids, default=None)
        if highest is not None and self._tokenizer is not None:
            size = self._index.size
            if highest >= size:
                raise SamplerError(f"token ids in {argument} must be below {size}; got {highest}.")

    @functools.cached_property
    def _end_token_phrases(self) -> NDArray[np.int64]:
        return np.array(self.end_tokens, np.int64)[:, None]

    @functools.cached_property
    def _index(self) -> TokenIndex:
        return index_of(self._tokenizer)

    def _index_for(self, text: str) -> TokenIndex:
        if self._tokenizer is None:
            raise SamplerError(
                f"the text {quote(text)} needs a tokenizer. Pass tokenizer=, or give token ids "
                "in place of text (for dry's default breakers: breakers=[])."
            )
        return self._index


class StandInVocabulary(Vocabulary):
    """Answers with token 0, so that a chain can be outlined before any tokenizer is known."""

    def __init__(self, end_tokens: Iterable[int] = (0,)) -> None:
        super().__init__(end_tokens=end_tokens)

    def encode(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        return [(0,) for _ in texts]

    def encode_within(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        return self.encode(texts)

    def containing(self, text: str) -> NDArray[np.int64]:
        return np.zeros(1, np.int64)

    def ending_with(self, text: str) -> NDArray[np.int64]:
        return np.zeros(0, np.int64)


def known_end_tokens(vocabulary: Vocabulary) -> tuple[int, ...]:
    """Return the end tokens, or an empty tuple if none is known."""
    return vocabulary._end_tokens


def end_token_phrases(vocabulary: Vocabulary) -> Any:
    """Return each end token as a phrase, in one array, since a request may have thousands."""
    return vocabulary._end_token_phrases


def split_characters(vocabulary: Vocabulary) -> Splits:
    """Return the tokens that end within a character. Without a tokenizer, none is known."""
    index = known_index(vocabulary)
    return _NO_SPLITS if index is None else index.splits(vocabulary.tokenizer)


def known_index(vocabulary: Vocabulary) -> TokenIndex | None:
    """Return the index of the vocabulary's tokenizer, or None if it has none."""
    return None if vocabulary._tokenizer is None else vocabulary._index


def index_if_read(vocabulary: Vocabulary) -> TokenIndex | None:
    """Return the tokenizer's index if the vocabulary has had to consult it, or else None."""
    return vars(vocabulary).get("_index")


def _as_ids(tokens: Any) -> tuple[int, ...]:
    tokens = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    try:
        ids = {operator.index(t) for t in (tokens if isinstance(tokens, Iterable) else [tokens])}
    except TypeError:
        ids = {-1}
    if not all(0 <= token < 2**31 for token in ids):
        raise SamplerError(f"end_tokens must be token ids, 0 or more; got {quote(tokens)}.")
    return tuple(sorted(ids))
