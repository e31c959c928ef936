"""Tries the kernels on a device before any request depends on them. That also compiles them."""

from __future__ import annotations

import numpy as np
import torch

from samplers import primitives as p
from samplers.arrays import Array, Ops
from samplers.backends.array.plan import ArrayPlan
from samplers.backends.draw_state import Memory, remembering
from samplers.backends.interface import Masks, Program, Row
from samplers.backends.triton.runner import TritonPlan
from samplers.backends.triton.scratch import scratch_on
from samplers.history import Completer, History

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
]
_LEADS = (5, 4.5, 3.75, 3, 2.5)  # of the first tokens, over all the others together


def find_fault(xp: Ops, logits: Array) -> str | None:
    """Why the kernels cannot be trusted with logits of this device, dtype and width, if so."""
    try:
        return _compare(xp, logits.dtype, logits.shape[1])
    except torch.OutOfMemoryError:
        raise  # it may pass, and says nothing about the kernels
    except Exception as error:  # Triton, its C compiler, ptxas and the driver each have their own
        cause: BaseException = error
        while cause.__cause__:  # Triton wraps an error in a listing for each function on the way
            cause = cause.__cause__
        reason = str(cause).strip().rpartition("\n")[2][:200]
        return f"cannot run on {logits.device} ({type(cause).__name__}: {reason})"
    finally:
        # Faulty kernels may leave marks behind.
        scratch_on(xp.device).discard()  # type: ignore[attr-defined]


def inputs(vocab: int) -> tuple[Array, Array]:
    """A row of logits, and a history long enough for threads to contend over its tokens."""
    rng = np.random.default_rng(0)
    # With few distinct values, no cut falls near enough to an edge for rounding to decide it.
    values = rng.normal(0, 3, vocab).round() / 1.25
    values[: len(_LEADS)] = np.logaddexp.reduce(values).round() + np.array(_LEADS[:vocab])
    return values.astype(np.float32), np.r_[rng.integers(10, 40, 1500), 1, 2, 3, 1, 2]


def _compare(xp: Ops, dtype: torch.dtype, vocab: int) -> str | None:
    memory = Memory()
    programs = [Program(steps, greedy=False) for steps in PROGRAMS]
    programs.append(Program((), greedy=False, mask=p.Mask(p.Follower, end_token=0)))
    rows = [Row(one, (1, 2), memory.take_slot() if one.draw else 0) for one in programs]
    values, tokens = inputs(vocab)
    logits = xp.upload(np.tile(values, (len(rows), 1))).to(dtype)
    history = Completer()(History(np.tile(tokens, (len(rows), 1)), prompt_ends=3), len(rows))
    ours, reference = TritonPlan(xp, rows, logits, memory), ArrayPlan(xp, rows)
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (2, vocab // 32 + 1), np.int32)
    masks = Masks(xp.upload(words), xp.upload(np.ones(1, np.int32)))
    expected = remembering(reference, xp, rows, memory).process(logits.clone(), history, masks)
    drawn = ours.sample(logits, history, masks)
    if not torch.allclose(logits.float(), expected.float(), rtol=0.01, atol=1e-4):
        return f"gives wrong logits on {logits.device}"
    if not torch.equal(drawn, reference.draw(logits, history)):
        return f"draws wrong tokens on {logits.device}"
    return None
