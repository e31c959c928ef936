"""Holds the one model that the server was launched with."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

import mlx.core as mx
from mlx_lm import server
from mlx_lm.models.cache import make_prompt_cache

LAUNCHED = server.ModelDescription(model="default_model", draft="default_model", adapter=None)


class Provider(server.ModelProvider):  # type: ignore[misc]
    """Loads the model in the generation thread, and sets `has_tried` on success or failure."""

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.has_tried = threading.Event()
        self.width = 0  # of the logits, once the model is loaded

    def load_default(self) -> None:
        try:
            super().load_default()
            # Only the shape is read, so the model does not run.
            self.width = self.model(mx.array([[0]]), cache=make_prompt_cache(self.model)).shape[-1]
        finally:
            self.has_tried.set()

    def load(self, *_: Any) -> tuple[Any, Any]:
        model, tokenizer = super().load(LAUNCHED.model, LAUNCHED.adapter, LAUNCHED.draft)
        return model, _Tokenizer(tokenizer)


class _Tokenizer:
    """Gives no text for an id that only pads the logits, on which a batch could otherwise fail."""

    def __init__(self, tokenizer: Any) -> None:
        self._inner = tokenizer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    @property
    def detokenizer(self) -> _Detokenizer:
        return _Detokenizer(self._inner.detokenizer)


class _Detokenizer:
    def __init__(self, detokenizer: Any) -> None:
        self._inner = detokenizer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def add_token(self, token: int) -> None:
        with contextlib.suppress(IndexError):
            self._inner.add_token(token)
