"""The requests in a `Batch`, kept in step with SGLang's. Nothing here needs SGLang to import."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import math
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from samplers import Batch, NoLiveTokenError, parse
from samplers.toolkit.adapting import beside, leave_only, new_name
from samplers.toolkit.serving import starting_after
from samplers_sglang.marks import END_TOKENS, MARK

_NO_CHAIN = None
_LONGEST_RID = 64  # characters of it in a trace

_parse = functools.lru_cache(16)(parse)


@dataclasses.dataclass(eq=False, slots=True)
class Entry:
    """A request's key. Its output in the batch is `committed` tokens, and then `pending`."""

    req: weakref.ref[Any]
    is_drawn: bool = False  # by us, which leaves SGLang only that token
    committed: int = 0
    pending: list[int] = dataclasses.field(default_factory=list)


class Books:
    def __init__(self, tokenizer: Any, end_of_thought: str | None) -> None:
        self._batch, self._end_of_thought = Batch(tokenizer), end_of_thought
        self._batch.add(_NO_CHAIN, None)
        self._entries: set[Entry] = set()
        # A finaliser may run in the middle of a step, so it only leaves word.
        self._ended: collections.deque[Entry] = collections.deque()

    def open(self, req: Any) -> Entry:
        params, entry = req.sampling_params, Entry(weakref.ref(req))
        chain = _parse(params.custom_params[MARK])
        if chain.has_grammar and req.require_reasoning and self._end_of_thought:
            chain = starting_after(chain, self._end_of_thought)
        self._batch.add(
            entry,
            chain,
            # Beside embeddings, SGLang makes the ids up.
            prompt=req.origin_input_ids_unpadded if req.input_embeds is None else (),
            # The filler is random, and the same on every rank.
            seed=req.filler_seed if params.sampling_seed is None else params.sampling_seed,
            end_tokens=params.custom_params[END_TOKENS],
            name=f"{req.rid!s:.{_LONGEST_RID}}-{new_name()[:4]}",  # a client may reuse its id
        )
        # How SGLang breaks a tie, or draws with a seed, depends on the other rows of its batch.
        is_seeded = params.sampling_seed is not None
        entry.is_drawn = chain.greedy or (is_seeded and not req.return_logprob)
        self._entries.add(entry)
        weakref.finalize(req, self._ended.append, entry)
        return entry

    def close_collected(self) -> None:
        while self._ended:
            self._close(self._ended.popleft())

    def close_finished(self) -> None:
        """Only while no step is under way: one may still have a row for a finished request."""
        for entry in list(self._entries):
            if (req := entry.req()) is None or req.finished():
                self._close(entry)
        self._ended.clear()

    def step(
        self, logits: torch.Tensor, entries: Sequence[Entry | None], tails: Sequence[Sequence[int]]
    ) -> torch.Tensor:
        """`tails` are the tokens that follow each row's `output_ids`.

        A request's rows are adjacent. The first has only what was sampled and has yet to be
        appended, and any others have drafts after that.
        """
        keys = [entry if entry in self._entries else _NO_CHAIN for entry in entries]
        drafts: list[Sequence[int]] = []
        for entry, rows in itertools.groupby(zip(keys, tails, strict=True), operator.itemgetter(0)):
            own = [tail for _, tail in rows]
            if entry is not _NO_CHAIN:
                self._follow(entry, list(own[0]))
            drafts += (tail[len(own[0]) :] for tail in own)
        any_drafts = drafts if any(drafts) else None
        logits = self._batch.process(logits, keys, drafts=any_drafts)
        are_drawn = [entry is not _NO_CHAIN and entry.is_drawn for entry in keys]
        if not any(are_drawn):
            return logits
        try:
            tokens = self._batch.draw(logits, keys, drafts=any_drafts)
        except NoLiveTokenError:  # only on a CPU, where one dead row would cost the others theirs
            has_live = (logits > -math.inf).any(1, keepdim=True)
            tokens = self._batch.draw(logits.where(has_live, 0), keys, drafts=any_drafts)
        return leave_only(tokens, logits, beside(logits, are_drawn)[:, None])

    def _follow(self, entry: Entry, pending: list[int]) -> None:
        """A call is not a token: it may be for a chunk of the prompt, or after a retraction."""
        output = entry.req().output_ids  # type: ignore[union-attr]
        kept = min(entry.committed, len(output))
        new = [*output[kept:], *pending]
        if kept == entry.committed and new[: len(entry.pending)] == entry.pending:
            del new[: len(entry.pending)]
        else:
            self._batch.rewind(entry, kept)
        self._batch.extend(entry, new)
        entry.committed, entry.pending = len(output), pending

    def _close(self, entry: Entry) -> None:
        if entry in self._entries:
            self._entries.remove(entry)
            self._batch.remove(entry)
