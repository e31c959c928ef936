"""Presents a tokenizer to the grammar engines as the bytes of each token."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import llguidance
import numpy as np
from numpy.typing import NDArray

from samplers import SamplerError
from samplers.toolkit import BoundedCache
from samplers_grammars import limits, tokenizer_json

_Made = TypeVar("_Made")
_SPECIAL = b"\xff"  # llguidance's prefix for a token that is no text


class _Encoder(types.SimpleNamespace):
    """A tokenizer in the form that llguidance's `TokenizerWrapper` takes."""

    def __call__(self, text: bytes) -> list[int]:
        return self.encode(text)


class TokenTable:
    """A tokenizer's tokens as bytes, read by llguidance on behalf of every grammar engine.

    It holds no reference to the original tokenizer.
    """

    def __init__(self, tokenizer: Any, end: int) -> None:
        rust = getattr(tokenizer, "backend_tokenizer", None)
        if rust is None:
            raise SamplerError(
                "it needs a fast Hugging Face tokenizer, one with a tokenizer.json; got "
                f"{type(tokenizer).__name__}."
            )
        respelled = tokenizer_json.respelled(rust)
        text, hidden, self.can_encode_all = tokenizer_json.rewrite(rust.to_str(), respelled)
        self._hidden = hidden | respelled
        self.size: int = max(tokenizer.get_vocab().values()) + 1
        self.words, self.end = -(-self.size // 32), end
        try:
            self.llguidance = llguidance.LLTokenizer(text, self.size, end)
        except ValueError as error:
            raise SamplerError(f"llguidance cannot read this tokenizer: {error!s:.200}") from None
        added = rust.get_added_tokens_decoder()
        self._named = {*tokenizer.all_special_ids, *(t for t in added if added[t].special)}
        # Broken UTF-8 is no text, and the decoder does not tell which bytes it had.
        self._named |= {token for token, own in respelled.items() if "\ufffd" in own or not own}
        self.ids_by_name = {name: token for token, name in hidden.items()}
        # Added tokens, such as `<think>`, that decode to text but are special to llguidance.
        self.markers = frozenset(self._hidden.keys() - self._named - {end})
        self._readings: dict[frozenset[int], llguidance.LLTokenizer] = {}
        self._tables: dict[Any, Any] = {}
        self.recent: BoundedCache[Any] = BoundedCache(limits.CACHE_BYTES)  # grammars and markers

    def table(self, make: Callable[[TokenTable], _Made]) -> _Made:
        """Return `make(self)`, which is computed once and freed with these tokens."""
        if make not in self._tables:
            self._tables[make] = make(self)
        return self._tables[make]

    def reading_as_text(self, shown: frozenset[int]) -> llguidance.LLTokenizer:
        """Return the tokenizer in which these special tokens match their names in a grammar.

        It never encodes a text to them, so a grammar that uses it must force no tokens.
        """
        if shown and shown not in self._readings:
            special, encoder = self.special - shown, self.llguidance
            source = _Encoder(
                eos_token_id=self.end,
                bos_token_id=None,
                tokens=[_SPECIAL * (t in special) + own for t, own in enumerate(self.spellings)],
                encode=encoder.tokenize_bytes,
            )
            self._readings[shown] = llguidance.LLTokenizer(llguidance.TokenizerWrapper(source))
        return self._readings[shown] if shown else self.llguidance

    def mask_of(self, ids: Sequence[int]) -> NDArray[np.int32]:
        """Return the mask that allows only these tokens."""
        allowed = np.zeros(32 * self.words, bool)
        allowed[list(ids)] = True
        return np.packbits(allowed, bitorder="little").view("<i4")

    @functools.cached_property
    def spellings(self) -> list[bytes]:
        """Return each token's bytes, by id. A special token has the bytes of its name."""
        spellings = [self.llguidance.decode_bytes([token]) for token in range(self.size)]
        for token, name in self._hidden.items():
            spellings[token] = name.encode()
        return spellings

    @functools.cached_property
    def special(self) -> frozenset[int]:
        """Return the tokens that are not text, and so match nothing in a schema or a pattern."""
        found = filter(self.llguidance.is_special_token, range(self.size))
        return frozenset([*found, *self._named, self.end])

    def by_spelling(self) -> dict[bytes, list[int]]:
        """Return the ids of the text tokens, by their bytes."""
        found: dict[bytes, list[int]] = {}
        for token, spelling in enumerate(self.spellings):
            if spelling and token not in self.special:
                found.setdefault(spelling, []).append(token)
        return found


_known: weakref.WeakKeyDictionary[Any, tuple[int, TokenTable]] = weakref.WeakKeyDictionary()


def tokens_of(tokenizer: Any, end_token: int) -> TokenTable:
    """Return a tokenizer's cached table, using `end_token` if it has no end token of its own."""
    own = getattr(tokenizer, "eos_token_id", None)
    end = end_token if own is None else own
    added = len(getattr(tokenizer, "get_added_vocab", dict)())
    was_added, tokens = _known.get(tokenizer, (0, None))
    if tokens is None or (was_added, tokens.end) != (added, end):
        tokens = TokenTable(tokenizer, end)
        _known[tokenizer] = added, tokens
    return tokens
