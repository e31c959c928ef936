"""Finds how the output of each constrained row differs from what its follower has seen."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from samplers.arrays import Array, Ops
from samplers.backends.workspace import FALLBACK_BYTES
from samplers.history import PER_ROW, FullHistory

Change = tuple[int, list[int]]  # how many tokens stay, and those that follow them

_WINDOW = 16  # new tokens for each row in a step's one read; more take a second
_BYTES_PER_TOKEN = 48  # of the temporaries that compare a row


def change_to(output: Any, seen: Any) -> Change:
    """Return how `output` differs from `seen`. Both are buffers of int64 on the host."""
    kept = len(seen)
    if not output.tobytes().startswith(seen):
        kept = min(kept, len(output))
        differing = np.not_equal(output[:kept], seen[:kept]).nonzero()[0]
        kept = int(differing[0]) if len(differing) else kept
    return kept, output[kept:].tolist()


def outputs_on_host(history: FullHistory, rows: Sequence[int]) -> Iterator[Any]:
    tokens, drafts = np.asarray(history.tokens), np.asarray(history.drafts)
    slots, _, prompt_ends, ends, draft_starts, draft_ends = (
        getattr(history, name).tolist() for name in PER_ROW
    )
    for row in rows:
        stored = tokens[min(slots[row], len(tokens) - 1), prompt_ends[row] : ends[row]]
        yield np.concatenate([stored, drafts[draft_starts[row] : draft_ends[row]]], dtype=np.int64)


class DeviceOutputs:
    """Compares the outputs on the device, so that only the new tokens travel."""

    def __init__(self, xp: Ops) -> None:
        self.xp = xp
        self._slices: dict[tuple[int, int], _Slice] = {}  # by their first row and their size

    def changes(self, history: FullHistory, seen: Sequence[Any]) -> list[Change]:
        """Return how each row's output differs from what was seen of it, a slice at a time."""
        widest = 1 << (max(map(len, seen)) + _WINDOW).bit_length()
        size = max(FALLBACK_BYTES // (_BYTES_PER_TOKEN * widest), 1)
        keys = [(start, size) for start in range(0, len(seen), size)]
        self._slices = {key: self._slices.get(key) or _Slice(self.xp) for key in keys}
        changes = []
        for (start, _), part in self._slices.items():
            rows = slice(start, start + size)
            fields = {name: getattr(history, name)[rows] for name in PER_ROW}
            changes += part.changes(dataclasses.replace(history, **fields), seen[rows])
        return changes


class _Slice:
    def __init__(self, xp: Ops) -> None:
        self.xp = xp
        self._last: Array = None  # the outputs as the last call found them

    def changes(self, history: FullHistory, seen: Sequence[Any]) -> list[Change]:
        xp, lengths = self.xp, list(map(len, seen))
        width = max(*lengths, 1)
        if self._last is None:
            padded = np.zeros((len(seen), width), np.int64)
            for row, tokens in zip(padded, seen, strict=True):
                row[: len(tokens)] = tokens
            self._last = xp.upload(padded)
        outputs, length = self._outputs(history, width + _WINDOW)
        places = xp.arange(width)[None]
        shared = xp.minimum(length, xp.upload(np.array(lengths))[:, None])
        differs = (outputs[:, :width] != self._last[:, :width]) | (places >= shared)
        kept = xp.sum(xp.cumsum(xp.astype(differs, "int64")) == 0)
        table = self._read(outputs, length, kept, _WINDOW)
        if (most := max(row[0] - row[1] for row in table)) > _WINDOW:
            outputs, length = self._outputs(history, width + most)
            table = self._read(outputs, length, kept, most)
        self._last = outputs
        return [(kept, new[: length - kept]) for length, kept, *new in table]

    def _outputs(self, history: FullHistory, width: int) -> tuple[Array, Array]:
        """Return the first `width` tokens of each output, and a column of their lengths."""
        xp, tokens, drafts = self.xp, history.tokens, history.drafts
        slots, _, prompt_ends, ends, draft_starts, draft_ends = (
            xp.astype(getattr(history, name), "int64")[:, None] for name in PER_ROW
        )
        places, stored = xp.arange(width)[None], xp.clip(ends - prompt_ends, 0, None)
        outputs = places + prompt_ends
        if 0 not in tokens.shape:
            columns = xp.clip(outputs, 0, tokens.shape[1] - 1)
            outputs = xp.astype(tokens[xp.clip(slots, 0, len(tokens) - 1), columns], "int64")
        if len(drafts):
            drafted = drafts[xp.clip(draft_starts + places - stored, 0, len(drafts) - 1)]
            outputs = xp.where(places < stored, outputs, drafted)
        return outputs, stored + xp.clip(draft_ends - draft_starts, 0, None)

    def _read(self, outputs: Array, length: Array, kept: Array, count: int) -> list[list[int]]:
        """Return each row's length, how many tokens it kept, and the next `count`. This waits."""
        xp = self.xp
        places = xp.arange(count + 2)[None] - 2
        new = xp.take(outputs, xp.clip(kept + places, 0, None))
        return xp.where(places == -2, length, xp.where(places == -1, kept, new)).tolist()
