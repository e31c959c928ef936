"""Compiles a GPU backend and compares it with `array`, before any request depends on it."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from samplers import primitives as p
from samplers.arrays import Array, Ops
from samplers.backends.array.runner import ArrayRunner
from samplers.backends.interface import DRAW, PROCESS, Entry, Masks
from samplers.backends.program import Program
from samplers.backends.rows import Rows
from samplers.backends.workspace import Workspace
from samplers.errors import SamplerError, raise_if_out_of_memory
from samplers.filter_tables import FilterTable, Spellings, symbol_of
from samplers.history import History, HistoryChecker

_log = logging.getLogger("samplers")
_NOTICE_AFTER = 2.0  # seconds; a check that finds its kernels in the cache is usually quicker

# The programs are short, so that no step hides a fault in an earlier one.
PROGRAMS: list[tuple[p.Primitive, ...]] = [
    (p.PenalizeSeen(divisor=1.3, per_use=0.05), p.PenalizeRepeats([0, 1, 2], [([9], [9])])),
    (p.BanRepeats(2), p.Bias([6, 7], [3, -3]), p.Ban([[2, 8], [4]])),
    (p.Scale(0.8), p.KeepBest(50)),
    (p.Scale(3), p.KeepMass(0.95)),
    (p.KeepBest(3), p.KeepMass(0.8), p.ScaleByEntropy(0.5, 2)),
    (p.KeepTypical(0.5), p.Bend(0.3)),
    (p.Floor(best=1, deviation=-2),),
    (p.KeepEntropy(0.5, 100),),
    (p.Ceiling(1, 0.01, protected=[1]),),
    (p.DrawUnderSurprise(start=6, target=3, rate=0.1),),
    (p.DrawNearProbability(start=0.1, target=0.1, rate=0.1),),
]
_SINCE_1 = p.Age(opens=[[1]], closes=[[2, 2]])
_ABC = Spellings([range(4), [*b"abc"], [2, 1, 0], [], []])
_AFTER_BC = [[0, 2], [symbol_of(b"c"), symbol_of(b"b")], [0, 1], [1], [3]]
# `triton` has no kernels for these.
CONTROL_PROGRAMS: list[tuple[p.Primitive, ...]] = [
    (p.Gate([_SINCE_1], [p.Scale(2)], [p.KeepBest(2)]), p.Gate([p.Loop(1, 9, 2)], [p.KeepBest(3)])),
    (p.Force([2, 4], tests=[_SINCE_1]), p.Scale(2)),
    (p.Ramp([3], amount=0.5, growth=0.1, since=_SINCE_1), p.BiasPhrases([[2, 4], [4]], [1, 2])),
    (p.Filter(FilterTable(np.arange(99) % 4 == 3, _AFTER_BC, _ABC)),),
    (p.Scale(9), p.KeepBest(5), p.Keyed(int, length=3, window=99, secret=2**63 + 5)),
]
_LEADS = (5, 4.5, 3.75, 3, 2.5)  # of the first tokens, over all the others together


def find_fault(runner: Any, xp: Ops, logits: Array) -> str | None:
    """Return why a kind of `Runner` cannot be trusted with such logits, if it cannot."""
    # A program with a step that the backend lacks runs on float32 copies of its rows. Left for
    # later, that compile would stall every request when the first such program comes.
    dtypes = dict.fromkeys([logits.dtype, torch.float32])
    try:
        with _logging_if_slow(logits):
            faults = [_compare(runner, xp, dtype, logits.shape[1]) for dtype in dtypes]
            return next(filter(None, faults), None)
    except SamplerError as error:
        return f"cannot run on {logits.device} ({str(error)[:600]})"
    except Exception as error:  # each compiler and the driver have their own
        raise_if_out_of_memory(error)
        cause: BaseException = error
        while cause.__cause__:  # Triton wraps an error in a listing for each function on the way
            cause = cause.__cause__
        reason = str(cause).strip().rpartition("\n")[2][:200]
        return f"cannot run on {logits.device} ({type(cause).__name__}: {reason})"


@contextlib.contextmanager
def _logging_if_slow(logits: Array) -> Iterator[None]:
    """Log one line if the block is slow, which is the sign of a compile that all backends share."""
    message = "Compiling and checking the GPU kernels for %s logits on %s. This can take a minute."
    timer = threading.Timer(_NOTICE_AFTER, _log.warning, (message, logits.dtype, logits.device))
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def inputs(vocab: int) -> tuple[Array, Array]:
    """Return a row of logits, and a history long enough for threads to contend over its tokens."""
    rng = np.random.default_rng(0)
    # With few distinct values, no cut falls near enough to an edge for rounding to decide it.
    values = rng.normal(0, 3, vocab).round() / 1.25
    values[: len(_LEADS)] = np.logaddexp.reduce(values).round() + np.array(_LEADS[:vocab])
    return values.astype(np.float32), np.r_[rng.integers(10, 40, 1500), 1, 2, 3, 1, 2]


def _compare(runner: Any, xp: Ops, dtype: torch.dtype, vocab: int) -> str | None:
    checked = PROGRAMS + CONTROL_PROGRAMS * getattr(runner, "has_control", True)
    programs = [Program(steps, greedy=False) for steps in checked]
    programs.append(Program((), greedy=False, mask=p.Mask(p.Follower, end_token=0)))
    values, tokens = inputs(vocab)
    logits = xp.upload(np.tile(values, (len(programs), 1))).to(dtype)
    ours = _started(runner, xp, logits, programs)
    reference = _started(ArrayRunner, xp, logits, programs)
    history = History(np.tile(tokens, (len(programs), 1)), prompt_ends=3)
    rows = Rows(np.arange(len(programs)), HistoryChecker()(history, len(programs)))
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (2, vocab // 32 + 1), np.int32)
    masks = [Masks(words, *np.array([[1], [len(programs) - 1], [0]]))]
    expected = reference.run(PROCESS, logits.clone(), rows, masks)
    drawn = ours.run(PROCESS | DRAW, logits, rows, masks)
    if not torch.allclose(logits.float(), expected.float(), rtol=0.01, atol=1e-4):
        return f"gives wrong logits on {logits.device}"
    if not torch.equal(drawn, reference.run(DRAW, logits, rows, ())):
        return f"draws wrong tokens on {logits.device}"
    return None


def _started(kind: Any, xp: Ops, logits: Array, programs: list[Program]) -> Any:
    """Return a runner with each program in the slot of its number."""
    workspace = Workspace()
    runner, take_ring = kind(xp, logits, workspace), workspace.draw_state.take_ring
    entries = [Entry(one, (1, 2), take_ring() if one.draw else 0) for one in programs]
    runner.assign(dict(enumerate(entries)))
    return runner
