"""The generation thread of the server: mlx-lm's own, with each request checked before it joins."""

from __future__ import annotations

from typing import Any

from mlx_lm import server

from samplers import SamplerError
from samplers.toolkit import quote
from samplers.toolkit.serving import already_checked, starting_after, with_markers
from samplers_mlx.generation import Generation
from samplers_mlx.provider import LAUNCHED
from samplers_mlx.request_hooks import chain_hooks, plain_hooks


class Responses(server.ResponseGenerator):  # type: ignore[misc]
    """Checks each request, and stores its `Hooks` on its arguments as `hooks`."""

    def generate(self, request: Any, args: Any, progress_callback: Any = None) -> Any:
        stops = args.stop_words
        if not (isinstance(stops, list) and all(isinstance(stop, str) for stop in stops)):
            raise SamplerError(f"stop must be text or a list of texts; got {quote(stops)}.")
        if not isinstance(request.prompt, str):
            raise SamplerError(f"prompt must be text; got {quote(request.prompt)}.")
        args.stop_words, args.model = list(filter(None, stops)), LAUNCHED
        if request.chain is not None:
            # A chain has its own generator, so its seed need not keep it out of the batch.
            request.seed, args.seed = args.seed, None
        return super().generate(request, args, progress_callback)

    def _tokenize(self, tokenizer: Any, request: Any, args: Any) -> Any:
        """Tokenize and build the hooks: the batched path reports errors only from here."""
        provider, tokenized = self.model_provider, super()._tokenize(tokenizer, request, args)
        prompt, _, _, state = tokenized[:4]  # mlx-lm 0.32.0 gives no more than these
        if not (isinstance(prompt, list) and prompt and all(type(t) is int for t in prompt)):
            raise SamplerError("The prompt gives no tokens. Send some text.")
        self._make_state_machine(provider.model_key, tokenizer, args.stop_words)
        if (chain := request.chain) is None:
            args.hooks = plain_hooks(args, tokenizer, provider.width)
            return tokenized
        chain = with_markers(chain, (tokenizer.think_start, tokenizer.think_end))
        if chain.has_grammar and state == "reasoning" and tokenizer.think_end:
            chain = starting_after(chain, tokenizer.think_end)
        with already_checked():
            generation = Generation(chain, provider.tokenizer, request.seed, prompt, None)
        args.hooks = chain_hooks(generation, args, provider.width)
        return tokenized
