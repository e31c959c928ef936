"""Reads a Hugging Face tokenizer once, and finds tokens by their text."""

from __future__ import annotations

import bisect
import copy
import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samplers.errors import SamplerError, quote
from samplers.primitives import Splits
from samplers.vocabulary.dummy_space import encode_after_leads, find_leads
from samplers.vocabulary.token_bytes import bytes_of, splits_among

_BETWEEN_TOKENS = 0x110000  # no character has this code
_AT_ONCE = 256  # texts to encode: the Rust tokenizer's results are large, and fresh memory is slow
_NO_TOKENS = np.zeros(0, np.int64)


class TokenTexts:
    """The text of every token, searchable without a Python loop over the vocabulary."""

    def __init__(self, texts: Sequence[str]) -> None:
        lengths = np.array([len(text) + 1 for text in texts])
        self._codes = _codes("".join(text + " " for text in texts))
        self._codes[np.cumsum(lengths) - 1] = _BETWEEN_TOKENS
        self._owners = np.repeat(np.arange(len(texts), dtype=np.int32), lengths)
        self._places = np.argsort(self._codes, kind="stable")
        self._sorted_codes = self._codes[self._places]
        backwards = sorted((text[::-1], token) for token, text in enumerate(texts))
        self._backwards = [text for text, _ in backwards]
        self._backwards_tokens = np.array([token for _, token in backwards], np.int64)
        self._endings: dict[str, NDArray[np.int64]] = {}

    def containing(self, text: str) -> NDArray[np.int64]:
        codes = _codes(text)
        firsts, lasts = (self._sorted_codes.searchsorted(codes + step) for step in (0, 1))
        # A repeated character comes last, since a long run of it would rule out few places.
        is_repeat = np.array([text.index(character) < at for at, character in enumerate(text)])
        rarest, *others = np.lexsort((lasts - firsts, is_repeat))
        starts = self._places[firsts[rarest] : lasts[rarest]] - rarest
        for offset in others:
            if not len(starts):
                break
            # Wrapping around meets the separator after the last token, which matches nothing.
            starts = starts[self._codes.take(starts + offset, mode="wrap") == codes[offset]]
        owners = self._owners[starts].astype(np.int64)
        return owners[np.diff(owners, prepend=-1) > 0]

    def ending_with(self, text: str) -> NDArray[np.int64]:
        if text in self._endings:
            return self._endings[text]
        ending, size = text[::-1], len(text)
        first = bisect.bisect_left(self._backwards, ending)
        if first == len(self._backwards) or not self._backwards[first].startswith(ending):
            return _NO_TOKENS
        last = bisect.bisect_right(self._backwards, ending, first, key=lambda text: text[:size])
        # Only endings that some token has are kept, so the vocabulary bounds this table.
        return self._endings.setdefault(text, np.sort(self._backwards_tokens[first:last]))


class TokenIndex:
    """What has been read from one tokenizer. It holds no reference to it, so both can be freed."""

    def __init__(self, tokenizer: Any) -> None:
        self.added_tokens = _count_added_tokens(tokenizer)
        vocab = tokenizer.get_vocab()
        self.size: int = max(vocab.values()) + 1
        self._anchor: int = vocab.get("a", min(vocab.values()))
        self._decoded: list[str] | None = None
        self._texts: TokenTexts | None = None
        self._bytes: list[bytes] | None = None
        self._splits: Splits | None = None
        self._leads: dict[str, tuple[int, ...]] | None = None
        is_rust = hasattr(tokenizer, "encode_batch_fast")
        # The Rust tokenizer is ten times faster when called directly. Ours is a copy because
        # transformers leaves the padding and truncation of its last call set on the original.
        self._rust = copy.deepcopy(
            getattr(tokenizer, "backend_tokenizer", tokenizer if is_rust else None)
        )
        if self._rust is not None:
            self._rust.no_padding()
            self._rust.no_truncation()

    def encode(self, tokenizer: Any, texts: Sequence[str]) -> list[tuple[int, ...]]:
        if self._rust is None:
            return [tuple(tokenizer.encode(text, add_special_tokens=False)) for text in texts]
        encode = functools.partial(self._rust.encode_batch_fast, add_special_tokens=False)
        parts = (texts[start : start + _AT_ONCE] for start in range(0, len(texts), _AT_ONCE))
        return [tuple(encoding.ids) for part in parts for encoding in encode(part)]

    def encode_within(self, tokenizer: Any, texts: Sequence[str]) -> list[tuple[int, ...]]:
        """Return the ids of each text, without a space that the tokenizer would put before it."""
        encode = functools.partial(self.encode, tokenizer)
        if self._leads is None:
            self._leads = find_leads(encode, functools.partial(self.spell, tokenizer))
        if not self._leads:
            return encode(texts)
        added = () if self._rust is None else self._rust.get_added_tokens_decoder()
        return encode_after_leads(texts, encode, self._leads, added)

    def texts(self, tokenizer: Any) -> TokenTexts:
        if self._texts is None:
            self._texts = TokenTexts(self._decoded_tokens(tokenizer))
        return self._texts

    def spellings(self, tokenizer: Any) -> list[bytes]:
        """Return the bytes of each token."""
        if self._bytes is None:
            name_of = getattr(tokenizer, "convert_ids_to_tokens", None)
            name_of = name_of or getattr(tokenizer, "id_to_token", lambda token: "")
            self._bytes = [
                bytes_of(text, lambda token=token: str(name_of(token)))  # type: ignore[misc]
                for token, text in enumerate(self._decoded_tokens(tokenizer))
            ]
        return self._bytes

    def splits(self, tokenizer: Any) -> Splits:
        """Return the tokens that end within a character."""
        if self._splits is None:
            self._splits = splits_among(self.spellings(tokenizer))
        return self._splits

    def _decoded_tokens(self, tokenizer: Any) -> list[str]:
        if self._decoded is None:
            self._decoded = self.spell(tokenizer, range(self.size))
        return self._decoded

    def spell(self, tokenizer: Any, tokens: Sequence[int]) -> list[str]:
        # SentencePiece strips the space that starts a text, so decode after another token.
        pairs = [[self._anchor, token] for token in tokens]
        before, *texts = self._decode(tokenizer, [[self._anchor], *pairs])
        return [text.removeprefix(before) for text in texts]

    def _decode(self, tokenizer: Any, sequences: list[list[int]]) -> list[str]:
        if self._rust is None:
            decode = functools.partial(tokenizer.decode, clean_up_tokenization_spaces=False)
            try:
                decode(sequences[0])
            except TypeError:  # vLLM's own tokenizers have no such argument
                decode = tokenizer.decode
            # Mistral's gives raw pieces, such as "<0x0A>", unless it may skip special tokens.
            plain = [decode(ids, skip_special_tokens=True) for ids in sequences]
            pairs = zip(sequences, plain, strict=True)
            return [decode(ids) if text == plain[0] else text for ids, text in pairs]
        return self._rust.decode_batch(sequences, skip_special_tokens=False)


_indexes: weakref.WeakKeyDictionary[Any, TokenIndex] = weakref.WeakKeyDictionary()


def check_tokenizer(tokenizer: Any) -> None:
    if not all(hasattr(tokenizer, method) for method in ("encode", "decode", "get_vocab")):
        raise SamplerError(
            "tokenizer must be a Hugging Face tokenizer, such as AutoTokenizer.from_pretrained "
            f"returns, or a wrapper of one; got {quote(tokenizer)}."
        )


def index_of(tokenizer: Any) -> TokenIndex:
    try:
        index = _indexes.get(tokenizer)
    except TypeError:  # it takes no weak reference, as a bare Rust tokenizer before 0.23
        return TokenIndex(tokenizer)
    if index is None or index.added_tokens != _count_added_tokens(tokenizer):
        index = _indexes[tokenizer] = TokenIndex(tokenizer)
    return index


def _count_added_tokens(tokenizer: Any) -> int:
    added = getattr(tokenizer, "added_tokens_decoder", None)
    return len(added) if isinstance(added, Mapping) else 0  # Mistral's is a method


def _codes(text: str) -> NDArray[np.int32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32).copy()
