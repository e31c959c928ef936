"""One finished output, seen as a batch with a row for each of its steps."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from samplers import backends
from samplers.arrays import NUMPY, Array, Ops, dtype_name
from samplers.arrays.values import wide_dtype
from samplers.backends.interface import PROCESS, Entry, Masks
from samplers.backends.program import Program
from samplers.backends.randomness import key_of
from samplers.backends.rows import Rows
from samplers.backends.workspace import Workspace
from samplers.batch.compiling import Compiled
from samplers.batch.masks.masker import Masker
from samplers.batch.masks.tracks import Constraint
from samplers.batch.segments import SegmentedRunner
from samplers.batch.token_store import as_tokens
from samplers.errors import SamplerError, quote
from samplers.history import FullHistory, History, HistoryChecker

# The logits in a chunk. On the host it then stays in the cache, and on a device launches are few.
_HOST_CHUNK, _DEVICE_CHUNK = 2**19, 2**24


class Rollout:
    """A request's chain and tokens. A `part` is a slice of its steps."""

    def __init__(
        self,
        xp: Ops,
        shape: Sequence[int],
        compiled: Compiled,
        prompt: Any,
        output: Any,
        seed: int | None,
        kept: Any,
    ) -> None:
        self.xp, self.chain, self.program = xp, compiled.chain, compiled.program
        self.key, self.is_seeded, (_, steps, self._vocab) = key_of(seed), seed is not None, shape
        prompt, output = as_tokens("prompt", prompt), as_tokens("output", output)
        self._start, self._length = len(prompt), len(output)
        self._tokens = np.concatenate([prompt, output], dtype=np.int64, casting="unsafe")
        if len(output) > steps:
            raise SamplerError(f"the output has {len(output)} tokens, and logits {steps} steps.")
        self._check_ids("the output", self._tokens[self._start :])
        self.kept = None if kept is None else self._read_kept(kept, steps)
        self._on_device = xp.upload(self._tokens)

    def chunks(self) -> Iterator[slice]:
        """Yield parts of bounded size that cover the output."""
        width = self._vocab + min(self.program.reach, len(self._tokens))
        size = max((_HOST_CHUNK if self.xp.on_host else _DEVICE_CHUNK) // width, 1)
        for first in range(0, self._length, size):
            yield slice(first, min(first + size, self._length))

    def targets(self, part: slice) -> Array:
        """Return a column with the token of each step."""
        return self._on_device[self._start :][part, None]

    def history(self, part: slice) -> FullHistory:
        """Return the tokens that each step sees."""
        return self._history_in(self._on_device, part)

    def only_kept(self, x: Array, part: slice) -> Array:
        """Return the logits without the tokens that the rollout did not keep."""
        return self.xp.where(self.is_kept(part), x, -math.inf)

    def is_kept(self, part: slice) -> Array:
        """Return `[steps, vocab]`: whether the rollout kept each token."""
        assert self.kept is not None
        xp, lists, vocab = self.xp, self.kept[part], self._vocab
        places = xp.upload(np.concatenate([vocab * step + ids for step, ids in enumerate(lists)]))
        flags = xp.put(xp.zeros(len(lists) * vocab, "float32"), places, 1.0)
        return flags.reshape(-1, vocab) > 0

    def masks(self, part: slice) -> list[Masks]:
        """Return the masks of the chain's grammar, if it has one."""
        if self.program.mask is None:
            return []
        rows = np.arange(part.stop - part.start)
        return [Masks(self._mask_table[part], rows, rows, 0 * rows + self.program.mask.end_token)]

    @functools.cached_property
    def _mask_table(self) -> Any:
        """Return a mask for each step. One follower goes through the output once."""
        assert self.program.mask is not None
        masker, table = Masker(), list[Any]()
        masker.assign(0, Constraint(self.program.mask))
        for step in range(self._length):
            rows = Rows(
                np.zeros(1, np.int64), self._history_in(self._tokens, slice(step, step + 1))
            )
            masks: Any = masker.masks_for(NUMPY, rows)
            table.append(masks.table[0].copy())
        return np.array(table)

    def _history_in(self, tokens: Array, part: slice) -> FullHistory:
        ends = self._start + np.arange(part.start, part.stop)
        given = History(tokens[None], prompt_ends=self._start, ends=ends, slots=0, max_length=ends)
        return HistoryChecker()(given, len(ends))

    def _read_kept(self, kept: Any, steps: int) -> list[Any]:
        if not hasattr(kept, "__len__") or not self._length <= len(kept) <= steps:
            raise SamplerError(
                f"kept must have a list of ids for each of the {self._length} output tokens; "
                f"got {quote(kept)}."
            )
        if any("bool" in str(getattr(ids, "dtype", "")) for ids in kept[:1]):
            raise SamplerError(
                "kept must have token ids, not a mask. Pass mask.nonzero() per step."
            )
        lists = [np.array(as_tokens("kept", ids), np.int64) for ids in kept[: self._length]]
        lists = [ids[ids >= 0] for ids in lists]
        for step, (ids, token) in enumerate(zip(lists, self._tokens[self._start :], strict=True)):
            self._check_ids("kept", ids)
            if token not in ids:
                raise SamplerError(
                    f"kept lacks the output's token {token} at step {step}. It must have the ids "
                    "that the rollout drew that token from."
                )
        return lists

    def _check_ids(self, what: str, ids: Any) -> None:
        if len(strays := ids[(ids < 0) | (ids >= self._vocab)]):
            raise SamplerError(
                f"{what} has the id {strays[0]}, and logits has {self._vocab} tokens. "
                "Leave out any padding."
            )


class Steps:
    """Runs programs on the steps of rollouts, with the fastest backend and no gradient."""

    def __init__(self, xp: Ops, logits: Array) -> None:
        self._xp, self._vocab, self._slot_count = xp, logits.shape[2], 0
        self._dtype = wide_dtype(dtype_name(logits))

    def add(self, program: Program, rollout: Rollout) -> int:
        """Return a new slot with this program and the rollout's seed."""
        self._runner.assign({self._slot_count: Entry(program, rollout.key, 0)})
        self._slot_count += 1
        return self._slot_count - 1

    def process(self, slot: int, x: Array, history: FullHistory, masks: Sequence[Masks]) -> Array:
        """Return a processed copy of some steps' logits, in at least float32."""
        copy = self._xp.copy(self._xp.astype(x, self._dtype))
        return self._runner.run(PROCESS, copy, Rows(np.full(len(x), slot), history), masks)

    @functools.cached_property
    def _runner(self) -> SegmentedRunner:
        xp = self._xp
        like = xp.zeros((1, self._vocab), self._dtype)
        backend = backends.choose(backends.chosen_name(None), xp, like)
        return SegmentedRunner(backend, xp, like, Workspace())
