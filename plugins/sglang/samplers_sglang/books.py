"""Bookkeeping that keeps a `Batch` in sync with SGLang's requests. It does not import SGLang."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from samplers import Batch, NoLiveTokenError, parse
from samplers.toolkit import force, new_name, to_device
from samplers.toolkit.serving import already_checked, starting_after, warm_up_chains, with_markers
from samplers_sglang.marks import END_TOKENS, IS_DRAWN, MARK

_NO_CHAIN = None
_KEY = operator.itemgetter(0)
_MAX_RID_LENGTH = 64  # characters of it in a trace


@dataclasses.dataclass(eq=False, slots=True)
class Entry:
    """Identifies a request. Its output in the batch is `committed` tokens, and then `pending`."""

    req: weakref.ref[Any]
    is_drawn: bool = False  # by us, which leaves SGLang only that token
    committed: int = 0
    pending: list[int] = dataclasses.field(default_factory=list)


class RequestTable:
    def __init__(
        self, tokenizer: Any, end_of_thought: str | None, markers: tuple[str, str] | None = None
    ) -> None:
        self._markers = markers
        self._batch, self._end_of_thought = Batch(tokenizer), end_of_thought
        self._batch.add(_NO_CHAIN, None)
        self._tokenizer = tokenizer
        self._entries: set[Entry] = set()
        # A finaliser may run in the middle of a step, so it only queues the entry.
        self._ended: collections.deque[Entry] = collections.deque()

    def warm_up(self, vocab: int, device: Any) -> None:
        """Compile the kernels and reserve their memory, so that no request waits for either."""
        chains = warm_up_chains(self._tokenizer)
        for key, chain in enumerate(chains):
            self._batch.add(key, chain, prompt=[0], end_tokens=[0])
        ramp = torch.linspace(0, -100, vocab, dtype=torch.float32, device=device)
        self._batch.sample(ramp.repeat(len(chains), 1), range(len(chains)))
        for key in range(len(chains)):
            self._batch.remove(key)
        self._batch.reserve(ramp[None])

    def open(self, req: Any) -> Entry:
        params, entry = req.sampling_params, Entry(weakref.ref(req))
        with already_checked():
            chain = with_markers(parse(params.custom_params[MARK]), self._markers)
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
            name=f"{req.rid!s:.{_MAX_RID_LENGTH}}-{new_name()[:4]}",  # a client may reuse its id
        )
        entry.is_drawn = params.custom_params[IS_DRAWN]
        self._entries.add(entry)
        weakref.finalize(req, self._ended.append, entry)
        return entry

    def close_collected(self) -> None:
        while self._ended:
            self._close(self._ended.popleft())

    def close_finished(self) -> None:
        """Remove finished requests. Call it only between steps, which may still have their rows."""
        for entry in list(self._entries):
            if (req := entry.req()) is None or req.finished():
                self._close(entry)
        self._ended.clear()

    def step(
        self, logits: torch.Tensor, entries: Sequence[Entry | None], tails: Sequence[Sequence[int]]
    ) -> torch.Tensor:
        """Run the chains on one step's logits. `tails` follow each row's `output_ids`.

        A request's rows are adjacent. The first has only what was sampled and has yet to be
        appended, and any others have drafts after that.
        """
        keys = [entry if entry in self._entries else _NO_CHAIN for entry in entries]
        drafts = self._sync_tokens(keys, tails)
        drawn = [row for row, key in enumerate(keys) if key is not _NO_CHAIN and key.is_drawn]
        if not drawn:
            return self._batch.process(logits, keys, drafts=drafts)
        is_whole = len(drawn) == len(keys)
        try:
            tokens = self._batch.sample(logits, keys, drafts=drafts, write=not is_whole)
        except NoLiveTokenError as error:  # only on a CPU. The other rows have their tokens
            tokens = error.tokens
        if is_whole:
            return force(tokens, logits)
        rows = to_device(logits, drawn)
        return force(tokens[rows], logits, rows)

    def _sync_tokens(
        self, keys: list[Entry | None], tails: Sequence[Sequence[int]]
    ) -> list[Sequence[int]] | None:
        """Give the batch each request's new tokens, and return the rows' drafts, if any."""
        drafts: list[Sequence[int]] = []
        newest: dict[Entry, int] = {}
        try:
            for entry, rows in itertools.groupby(zip(keys, tails, strict=True), _KEY):
                own = [tail for _, tail in rows]
                new = [] if entry is _NO_CHAIN else self._new_tokens(entry, list(own[0]))
                if len(new) == 1:
                    newest[entry] = new[0]
                elif new:
                    self._batch.extend(entry, new)
                drafts += (tail[len(own[0]) :] for tail in own)
        finally:
            self._batch.extend_all(list(newest.values()), list(newest))
        return drafts if any(drafts) else None

    def _new_tokens(self, entry: Entry, pending: list[int]) -> list[int]:
        """Return the tokens that the batch lacks, after taking back any that SGLang has dropped.

        A call may bring no new token: it may be for a chunk of the prompt, or follow a retraction.
        """
        output = entry.req().output_ids  # type: ignore[union-attr]
        kept = min(entry.committed, len(output))
        new = [*output[kept:], *pending]
        if kept == entry.committed and new[: len(entry.pending)] == entry.pending:
            del new[: len(entry.pending)]
        else:
            self._batch.rewind(entry, kept)
        entry.committed, entry.pending = len(output), pending
        return new

    def _close(self, entry: Entry) -> None:
        if entry in self._entries:
            self._entries.remove(entry)
            self._batch.remove(entry)
