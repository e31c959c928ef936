"""Bookkeeping that keeps a `Batch` in sync with the engine, which reports no request's end."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from samplers import Batch
from samplers.toolkit import new_name
from samplers_trtllm.job import Job

MOST_REQUESTS, MOST_TOKENS = 4096, 2**23
MOST_IDLE = 2**14  # steps of other requests, after which one is taken to have ended
MOST_PROMPTS = 2**18

Key = tuple[int, int]  # a request's id and its beam

_MATCHED = 8  # newest tokens that must still be in place, or it is another request with the same id
_SHARED = -1  # in place of a beam, in the key of all the requests that have one pure chain
_FEW = 8  # requests, up to which a loop of `extend` is the faster
_TAIL = 64  # tokens at each end of a prompt, by which it is known again


class _Entry:
    """Tracks one request. `last` is its tokens from `start` to `length`."""

    __slots__ = ("job", "last", "length", "seen_at", "start")

    def __init__(self, job: Job, tokens: Sequence[int], now: int, matched: int = _MATCHED) -> None:
        self.job, self.start, self.length = job, max(len(tokens) - matched, 0), len(tokens)
        self.last, self.seen_at = tokens[self.start :], now


class Prompts:
    """Remembers prompt lengths, which only a request's first call shows, long after eviction."""

    def __init__(self) -> None:
        # Ids count up, so a new request takes the place of the oldest.
        self._table = np.zeros((MOST_PROMPTS, 2), np.int64)
        self._name = new_name()

    def name(self, key: Key, nonce: int) -> str:
        """Return a request's trace name, which survives eviction and is unique to this engine."""
        (req_id, beam), engine = key, f"{nonce:x}"[:10] if nonce else self._name
        return f"{engine}-{req_id}" + (f"-beam{beam}" if beam else "")

    def length(self, req_id: int, nonce: int, tokens: Sequence[int]) -> int:
        record = self._table[req_id % len(self._table)]
        length, fingerprint = record.tolist()
        # A new executor starts its ids again.
        if length > len(tokens) or fingerprint != _fingerprint((req_id, nonce), tokens, length):
            length = len(tokens)
            record[:] = length, _fingerprint((req_id, nonce), tokens, length)
        return length


def _fingerprint(request: tuple[int, int], tokens: Sequence[int], length: int) -> int:
    return hash((request, *tokens[:_TAIL][:length], *tokens[max(length - _TAIL, 0) : length]))


class RequestTable:
    """Holds requests and evicts the least recently used. One that returns is rebuilt."""

    def __init__(self, tokenizer: Any, prompts: Prompts) -> None:
        self.batch, self._prompts = Batch(tokenizer), prompts
        self._entries: collections.OrderedDict[Key, _Entry] = collections.OrderedDict()
        self._tokens_held = self._steps = 0
        self._newest: dict[Key, int] = {}  # single new tokens, which `flush` appends in one call

    def update(
        self, req_id: int, beam: int, job: Job, tokens: Sequence[int], has_beams: bool = False
    ) -> Key:
        """Sync a row's tokens and return its key. Beams can swap, so all tokens must match."""
        key = req_id, beam
        entry, self._steps = self._entries.get(key), self._steps + 1
        # Where the tokens cannot change the result, none is read or kept.
        if job.needs.is_pure and not job.draws:
            tokens = ()
        if key in self._newest:
            self.flush()
        is_same = entry is not None and (entry.job is job or entry.job == job)
        if entry and is_same and tokens[entry.start : entry.length] == entry.last:
            self._entries.move_to_end(key)
            entry.seen_at = self._steps
            if new := tokens[entry.length :]:
                if len(new) == 1:
                    self._newest[key] = new[0]
                else:
                    self.batch.extend(key, new)
                self._tokens_held += len(new)
                entry.start = 0 if has_beams else entry.start + len(new)
                entry.length, entry.last = len(tokens), tokens[entry.start :]
            return key
        self.forget(key)
        end = self._prompts.length(req_id, job.nonce, tokens)
        seed, ends = job.seed_for(req_id), job.end_tokens
        prompt, output, name = tokens[:end], tokens[end:], self._prompts.name(key, job.nonce)
        self.batch.add(
            key, job.chain, prompt=prompt, output=output, seed=seed, end_tokens=ends, name=name
        )
        self._entries[key] = _Entry(
            job, tokens, self._steps, len(tokens) if has_beams else _MATCHED
        )
        self._tokens_held += len(tokens)
        return key

    def update_alone(self, req_id: int, job: Job, tokens: Sequence[int]) -> Key:
        """Prepare a step with only this request, in which the engine samples. Return its key."""
        if not job.needs.is_pure:
            key = self.update(req_id, 0, job, tokens)
            self.flush()
        else:
            # Such requests differ in nothing, so they share a slot, and nothing is uploaded.
            key, self._steps = (job.digest, _SHARED), self._steps + 1
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
                entry.seen_at = self._steps
            else:
                self.batch.add(key, job.chain, seed=0, end_tokens=job.end_tokens)
                self._entries[key] = _Entry(job, (), self._steps)
        self.evict(spared=1)
        return key

    def flush(self) -> None:
        """Append the tokens that `update` has queued. Call it before each step."""
        newest, self._newest = self._newest, {}
        try:
            if len(newest) > _FEW:
                self.batch.extend_all(list(newest.values()), list(newest))
            else:
                for key, token in newest.items():
                    self.batch.extend(key, [token])
        except BaseException:
            for key in newest:  # each is built anew from its tokens, and so fails alone
                self.forget(key)
            raise

    def forget(self, key: Key) -> None:
        self._newest.pop(key, None)
        if entry := self._entries.pop(key, None):
            self.batch.remove(key)
            self._tokens_held -= entry.length

    def evict(self, spared: int) -> None:
        """Evict requests until the bounds hold, keeping the `spared` most recent ones."""
        while len(self._entries) > spared:
            key, entry = next(iter(self._entries.items()))
            has_room = len(self._entries) <= MOST_REQUESTS and self._tokens_held <= MOST_TOKENS
            if has_room and self._steps - entry.seen_at <= MOST_IDLE:
                return
            self.forget(key)
