"""The callbacks for the executor: one for each name, or one for a whole batch."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from samplers import ChainLike, SamplerError
from samplers.toolkit import EndTokens, end_tokens_of
from samplers_trtllm.job import Job, unwrapped
from samplers_trtllm.runner import Runner

_TokenIds = Sequence[Sequence[int]]
_MAX_STARTED = 8192


def logits_post_processor_map(
    chains: Mapping[str, ChainLike],
    tokenizer: Any,
    *,
    draw: bool | None = None,
    seed: int = 0,
    end_tokens: EndTokens = None,
) -> dict[str, Callable[..., None]]:
    """Return a callback for each name. A request chooses one by `logits_post_processor_name`.

    With `draw`, a callback draws the token and leaves only it live, since the engine is greedy by
    default. None draws if the chain truncates or reshapes. A request's seed is `seed` plus its id.
    `end_tokens` are the ids on which the engine stops; the default is the tokenizer's.
    """
    if not isinstance(chains, Mapping) or not all(isinstance(name, str) for name in chains):
        raise SamplerError(f"chains must map names to chains; got {chains!r:.80}.")
    tokenizer = unwrapped(tokenizer)
    runner, ends = Runner(tokenizer), end_tokens_of(tokenizer, end_tokens)
    callbacks: dict[str, Callable[..., None]] = {}
    for name, chain in chains.items():
        if name == "batched" or name.startswith("dynamic"):
            raise SamplerError(f"TensorRT-LLM reserves the name {name!r:.80}. Choose another.")
        try:
            callbacks[name] = _PostProcessor(
                runner, Job.checked(chain, tokenizer, draw, seed, ends)
            )
        except SamplerError as error:
            raise SamplerError(f"The chain {name!r:.80}: {error}") from None
    return callbacks


@dataclasses.dataclass(frozen=True)
class _PostProcessor:
    runner: Runner
    job: Job

    def __call__(
        self,
        req_id: int,
        logits: torch.Tensor,
        token_ids: _TokenIds,
        stream_ptr: int | None,
        client_id: int | None = None,
    ) -> None:
        self.runner.run_one((req_id, logits, token_ids, self.job), stream_ptr)


class BatchedPostProcessor:
    """Processes all the requests that ask for the engine's batched callback in one step.

    `chains` is one chain or, on the bare executor, a mapping from client id to chain. That mapping
    may change while serving: a request keeps the chain that its client had at its first step, if
    any. The other arguments are those of `logits_post_processor_map`.
    """

    def __init__(
        self,
        chains: ChainLike | Mapping[int, ChainLike],
        tokenizer: Any,
        *,
        draw: bool | None = None,
        seed: int = 0,
        end_tokens: EndTokens = None,
    ) -> None:
        tokenizer = unwrapped(tokenizer)
        self._runner, ends = Runner(tokenizer), end_tokens_of(tokenizer, end_tokens)
        self._check: Callable[[Any], Job] = functools.partial(
            Job.checked, tokenizer=tokenizer, draw=draw, seed=seed, end_tokens=ends
        )
        self._chains: Any = chains
        self._only: Job | None = None
        # Flat settings are a mapping too, but their keys are text.
        if not isinstance(chains, Mapping) or any(isinstance(key, str) for key in chains):
            self._only = self._check(chains)  # type: ignore[arg-type]
            return
        self._no_chain = self._check(None)
        self._latest: tuple[Any, Job] = None, self._no_chain
        self._started: collections.OrderedDict[Any, Job | None] = collections.OrderedDict()
        for chain in chains.values():
            self._check(chain)

    def __call__(
        self,
        req_ids: Sequence[int],
        logits: Sequence[torch.Tensor],
        token_ids: Sequence[_TokenIds],
        stream_ptr: int | None,
        client_ids: Sequence[int | None] | None = None,
    ) -> None:
        if self._only:
            jobs: list[Any] = [self._only] * len(req_ids)
        else:
            jobs = list(map(self._job_of, req_ids, client_ids or [None] * len(req_ids)))
        calls = zip(req_ids, logits, token_ids, jobs, strict=True)
        self._runner.run([call for call in calls if call[-1]], stream_ptr)

    def _job_of(self, req_id: int, client_id: int | None) -> Job | None:
        """Return the job that the request had at its first step."""
        key = req_id, client_id
        if key not in self._started:
            self._started[key] = self._job_for(client_id)
            if len(self._started) > _MAX_STARTED:
                self._started.popitem(last=False)
        self._started.move_to_end(key)
        return self._started[key]

    def _job_for(self, client_id: int | None) -> Job | None:
        try:
            chain = None if client_id is None else self._chains.get(client_id)
            if chain is None:
                return None
            if self._latest[0] is not chain:
                self._latest = chain, self._check(chain)
            return self._latest[1]
        except Exception as error:  # it was added while serving, so nobody can be told
            return self._no_chain._replace(fault=f"its client's chain is refused: {error}")
