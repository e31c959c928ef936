"""The server's prompt cache: mlx-lm's own, without two faults that a request can bring out."""

from __future__ import annotations

from typing import Any

from mlx_lm.models.cache import LRUPromptCache


class PromptCache(LRUPromptCache):  # type: ignore[misc]
    """Caches prompts, up to the number that the command-line `options` give."""

    def __init__(self, options: Any) -> None:
        super().__init__(options.prompt_cache_size)
        self._has_drafts = options.draft_model is not None

    def fetch_nearest_cache(self, model: Any, tokens: list[int]) -> tuple[Any, list[int]]:
        """Return the nearest cache and the remaining tokens. mlx-lm raises if none remain."""
        cache, rest = super().fetch_nearest_cache(model, tokens)
        if rest:
            return cache, rest
        cache, rest = super().fetch_nearest_cache(model, tokens[:-1])
        return cache, [*rest, tokens[-1]]

    def insert_cache(self, model: Any, tokens: list[int], layers: Any, **options: Any) -> None:
        """Store a cache under the tokens that it holds, which after drafts are not all those given.

        Otherwise a later request with the same prompt would run with a token of it missing.
        """
        if self._has_drafts:
            length = min(len(tokens) - 1, *(getattr(layer, "offset", 0) for layer in layers))
            if length < 1 or not all(layer.is_trimmable() for layer in layers):
                return
            for layer in layers:
                layer.trim(layer.offset - length)
            tokens = tokens[:length]
        super().insert_cache(model, tokens, layers, **options)
