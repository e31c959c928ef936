"""One buffer of logits on which contenders are checked against `array`, and then timed."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import torch

import samplers
from benchmarks import workloads
from benchmarks.cases import CASES
from benchmarks.gpu import inputs
from benchmarks.gpu.clocks import Call, Clocks, StoppedClocks

Chains = Sequence[samplers.Chain]

CHAINS = {case.name: samplers.parse(case.text) for case in CASES}

_MASS_CUTS = samplers.TopP, samplers.Typical
_MASS_ERROR = 1e-3  # the peers add up probabilities in float32
_FILLER_BYTES = 2**29  # several times any GPU's L2


class DisagreementError(Exception):
    """A result departs from the `array` backend's."""


class Arena:
    """In a dry run it is on the CPU, and has at most two short rows."""

    def __init__(self, rows: int, dry_run: bool) -> None:
        data = inputs.load(2504 if dry_run else workloads.LARGE_VOCAB)
        self.device, self.rows = ("cpu", min(rows, 2)) if dry_run else ("cuda", rows)
        self.clocks = StoppedClocks() if dry_run else Clocks(repeats=15)
        self._history = data.history[-64:] if dry_run else data.history
        source = data.logits[np.arange(self.rows) % len(data.logits)]
        self._source = torch.from_numpy(source).to(self.device)
        self._filler = self._source.new_zeros(1 if dry_run else _FILLER_BYTES // 4)
        self.logits = self._source.clone()
        self.tokens = torch.tensor(self._history.tolist(), device=self.device).repeat(self.rows, 1)
        self.description = (
            f"{'A dry run, with no figures' if dry_run else torch.cuda.get_device_name()}; "
            f"torch {torch.__version__}.\n"
            f"Rows of {source.shape[1]:,} float32 logits: {data.origin}. "
            f"Histories have {len(self._history):,} tokens.\n"
            "Device times are medians between CUDA events, just after the logits were written."
        )

    def restore(self) -> torch.Tensor:
        return self.logits.copy_(self._source)

    def batch(self, chains: Chains, backend: str) -> samplers.Batch:
        batch = samplers.Batch(backend=backend)
        for row, chain in enumerate(chains):
            batch.add(row, chain, prompt=self._history[:-1], output=self._history[-1:], seed=row)
        return batch

    def step(self, chains: Chains, backend: str) -> Call:
        return functools.partial(self.batch(chains, backend).process, self.logits)

    def history(self, tokens: torch.Tensor) -> samplers.History:
        """Return what an engine would pass for `self.tokens`, or for a copy of them."""
        ends = self.tokens.new_full((self.rows,), tokens.shape[1])
        return samplers.History(tokens, prompt_ends=ends - 1, ends=ends)

    def time(self, run: Call, flushed: bool = False) -> float:
        """Return the device's time for a call on fresh logits, which may first be put out of L2."""

        def prepare() -> None:
            self.restore()
            if flushed:
                self._filler.max()  # a write would leave lines that the call must write back

        return self.clocks.device(run, prepare)

    def check(self, chains: Chains, result: torch.Tensor) -> None:
        """Raise `DisagreementError` if `result` departs from the `array` backend's.

        A token may differ if it ties with the last one kept, or if `array` too would decide
        otherwise were the `p` of a cut by mass off by `_MASS_ERROR`.
        """
        expected, lower, higher = (
            self.batch([_nudged(c, by) for c in chains], "array").process(self._source.clone())
            for by in (0, -_MASS_ERROR, _MASS_ERROR)
        )
        both = _kept(expected) & _kept(result)
        if not both.any(-1).all():
            raise DisagreementError("in some row, `array` keeps none of its tokens")
        if not torch.allclose(result[both], expected[both], rtol=1e-4, atol=1e-4):
            most = (result - expected)[both].abs().max()
            raise DisagreementError(f"kept logits differ from `array`'s by up to {most:.3g}")
        tied = expected == expected.where(both, torch.inf).amin(-1, keepdim=True)
        disputed = (_kept(expected) != _kept(result)) & (_kept(lower) == _kept(higher)) & ~tied
        if disputed.any():
            places = disputed.nonzero()[:4].tolist()
            raise DisagreementError(f"`array` decides otherwise for (row, token) {places}")


def _kept(logits: torch.Tensor) -> torch.Tensor:
    return logits != -torch.inf


def _nudged(chain: samplers.Chain, by: float) -> samplers.Chain:
    return samplers.Chain(
        *(dataclasses.replace(s, p=s.p + by) if isinstance(s, _MASS_CUTS) else s for s in chain)
    )
