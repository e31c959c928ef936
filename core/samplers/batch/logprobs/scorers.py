"""Computes the log-probabilities of a rollout's steps and their gradient, in one of two ways."""

from __future__ import annotations

import abc
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from samplers import primitives as p
from samplers import walking
from samplers.arrays import Array
from samplers.arrays.values import sanitized, widened
from samplers.backends.array import control
from samplers.backends.array.arguments import Arguments
from samplers.backends.array.context import Context, Members
from samplers.backends.array.groups import FUNCTIONS
from samplers.backends.array.masks import apply_masks
from samplers.backends.interface import Entry
from samplers.backends.program import Program
from samplers.batch.logprobs.rollout import Rollout, Steps
from samplers.chain.sampler import with_parts
from samplers.errors import SamplerError
from samplers.vocabulary import StandInVocabulary

# What these make of a logit depends on which other tokens are live.
_READS_THE_ROW = p.ScaleByEntropy | p.Bend | p.Call


def scorer_for(rollout: Rollout, runner: Steps) -> Scorer:
    """Return the quickest scorer for a rollout, or refuse its chain."""
    if rollout.program.draw:
        raise SamplerError(
            f"{_name_of(rollout, lambda step: isinstance(step, p.Draw))} depends on what it "
            "remembered in the rollout, so it cannot be recomputed. Keep the log-probabilities "
            "of Batch.sample(logprobs=True), or take it out of the chain."
        )
    # A watermark draws from the distribution that it is given.
    steps = [step for step in rollout.program.steps if not isinstance(step, p.Keyed)]
    slope = _slope_of(steps)
    return (
        Stepwise(rollout, runner, steps) if slope is None else Fused(rollout, runner, steps, slope)
    )


class Scorer(abc.ABC):
    """Scores parts of one rollout. Per-step values are columns."""

    def __init__(self, rollout: Rollout, runner: Steps) -> None:
        self.rollout, self._runner, self._xp = rollout, runner, rollout.xp

    @abc.abstractmethod
    def _processed(self, logits: Array, part: slice) -> Array:
        """Return the logits after the chain."""

    @abc.abstractmethod
    def gradient(self, logits: Array, part: slice, weights: Array) -> Array:
        """Return the gradient of the weighted sum of the log-probabilities, for torch's logits."""

    def logprobs(self, logits: Array, part: slice) -> Array:
        xp, x, targets = self._xp, self._processed(logits, part), self.rollout.targets(part)
        own = xp.take(x, targets)
        if self.rollout.program.greedy:
            is_drawn = own > -math.inf if self.rollout.kept else xp.argmax(x) == targets
            return xp.where(is_drawn, xp.clip(own, 0, 0), -math.inf)
        best = xp.max(x)
        found = own - best - xp.log(xp.sum(xp.exp(x - best)))
        return xp.where(own > -math.inf, found, -math.inf)

    def _slot_for(self, program: Program) -> int:
        if not self.rollout.is_seeded and any(
            map(_tosses_a_coin, walking.flattened(program.steps))
        ):
            raise SamplerError(
                f"{_name_of(self.rollout, _tosses_a_coin)} is random, so it cannot be recomputed "
                "without the rollout's seed. Pass seeds=."
            )
        return self._runner.add(program, self.rollout)


class Fused(Scorer):
    """Scores a chain that gives every logit the same slope, by running it on the backend."""

    def __init__(
        self, rollout: Rollout, runner: Steps, steps: Sequence[p.Primitive], slope: float
    ) -> None:
        super().__init__(rollout, runner)
        steps = steps if rollout.kept is None else _without_cuts(steps)
        self._slot = self._slot_for(
            dataclasses.replace(rollout.program, steps=tuple(steps), taps=())
        )
        self._slope = 0 if rollout.program.greedy else slope

    def _processed(self, logits: Array, part: slice) -> Array:
        rollout = self.rollout
        x = logits if rollout.kept is None else rollout.only_kept(logits, part)
        x = self._runner.process(self._slot, x, rollout.history(part), rollout.masks(part))
        # Only a cut or a map makes a backend look for NaN and +inf.
        return (
            x if self._xp.on_host and (self._xp.max(x) < math.inf).all() else sanitized(self._xp, x)
        )

    def gradient(self, logits: Array, part: slice, weights: Array) -> Array:
        weights = weights * self._slope
        result = self._processed(logits, part).softmax(-1).nan_to_num_().mul_(-weights)
        return result.scatter_add_(-1, self.rollout.targets(part), weights)


class Stepwise(Scorer):
    """Scores any chain. Edits and maps run as array operations, which torch can differentiate."""

    def __init__(self, rollout: Rollout, runner: Steps, steps: Sequence[p.Primitive]) -> None:
        super().__init__(rollout, runner)
        self._forces = [step for step in steps if isinstance(step, p.Force)]
        self._plan = self._planned(steps[len(self._forces) :], [], 0)

    def gradient(self, logits: Array, part: slice, weights: Array) -> Array:
        import torch

        with torch.enable_grad():
            found = self.logprobs(logits := logits.detach().requires_grad_(), part)
        result = torch.where(weights != 0, torch.autograd.grad(found, logits, weights)[0], 0)
        if (
            any(map(_is_call, walking.flattened(self.rollout.program.steps)))
            and result.isnan().any()
        ):
            raise SamplerError(
                f"The gradient of {_name_of(self.rollout, _is_call)} is NaN. Dropped tokens are at "
                "-inf: replace those with xp.where before any log, sqrt or product."
            )
        return result

    def _processed(self, logits: Array, part: slice) -> Array:
        xp, rollout = self._xp, self.rollout
        x = widened(xp, logits)
        for table, _, _, end_tokens, _ in rollout.masks(part):
            x = apply_masks(xp, x, xp.upload(table), xp.upload(end_tokens)[:, None])
        history = rollout.history(part).on(xp)
        history.max_length = np.minimum(history.max_length, rollout.program.reach)
        members = Members.of(xp, [Entry(rollout.program, rollout.key, 0)] * len(x))
        x, context = sanitized(xp, x), Context(xp, history, members)
        context.is_strict = True
        result = _run(self._plan, x, part, context)
        for step in reversed(self._forces):  # so that the leftmost wins
            only, acts = control.forced(xp, x, Arguments(xp, [step] * len(x), 0), context)
            result = xp.where(acts, only, result)
        if context.has_drawn_numbers and not rollout.is_seeded:
            raise SamplerError(
                f"{_name_of(rollout, _is_call)} is random, so it "
                "cannot be recomputed without the rollout's seed. Pass seeds=."
            )
        return result if rollout.kept is None else rollout.only_kept(result, part)

    def _planned(
        self, steps: Sequence[p.Primitive], later: Sequence[p.Primitive], ceilings: int
    ) -> list[_Action]:
        """Return an action for each run of cuts and each other step. `later` follows the steps."""
        plan, done = [], 0
        for is_cut, group in itertools.groupby(steps, lambda step: isinstance(step, p.Cut)):
            own = tuple(group)
            for run in [own] if is_cut else [(step,) for step in own]:
                done += len(run)
                plan.append(self._action_for(run, [*steps[done:], *later], ceilings))
                ceilings += walking.count_ceilings(run)
        return plan

    def _action_for(
        self, run: tuple[p.Primitive, ...], later: Sequence[p.Primitive], ceilings: int
    ) -> _Action:
        xp, step = self._xp, run[0]
        if isinstance(step, p.Cut):
            return self._cutting(run, later, ceilings)
        if not isinstance(step, p.Gate):
            function = FUNCTIONS[type(step)]
            return lambda x, _, context: function(xp, x, Arguments(xp, [step] * len(x), 0), context)
        branches = [self._planned(one, later, ceilings) for one in (step.then, step.otherwise)]

        def choose(x: Array, part: slice, context: Context) -> Array:
            holds = control.all_hold(xp, Arguments(xp, [step] * len(x), 0), context)
            return xp.where(holds, *(_run(branch, x, part, context) for branch in branches))

        return choose

    def _cutting(
        self, cuts: tuple[p.Primitive, ...], later: Sequence[p.Primitive], ceilings: int
    ) -> _Action:
        xp, rollout = self._xp, self.rollout
        if rollout.kept is not None and not _needs_own_survivors(later):
            return lambda x, part, _: rollout.only_kept(x, part)
        slot = self._slot_for(Program(cuts, greedy=False, earlier_ceilings=ceilings))

        def cut(x: Array, part: slice, _: Context) -> Array:
            stays = self._runner.process(slot, x, rollout.history(part), ()) > -math.inf
            stays = stays if rollout.kept is None else stays | rollout.is_kept(part)
            return xp.where(stays, x, -math.inf)

        return cut


_Action = Callable[[Array, slice, Context], Array]


def _run(plan: Iterable[_Action], x: Array, part: slice, context: Context) -> Array:
    for action in plan:
        x = action(x, part, context)
    return x


def _needs_own_survivors(later: Sequence[p.Primitive]) -> bool:
    """Return whether a step reads what a cut leaves, and the rollout went on to keep fewer."""
    rest = list(
        itertools.dropwhile(lambda s: not isinstance(s, _READS_THE_ROW), walking.flattened(later))
    )
    return any(not isinstance(step, p.Map) for step in rest)


def _slope_of(steps: Sequence[p.Primitive]) -> float | None:
    """Return the derivative of a processed logit by its raw one, if all have the same."""
    scales = [step.temperature for step in steps if isinstance(step, p.Scale)]
    every = list(walking.flattened(steps))
    if sum(isinstance(step, p.Scale) for step in every) > len(scales):
        return None  # a branch has its own temperature
    for step in every:
        varies = getattr(step, "divisor", 1) != 1 or getattr(step, "growth", 0) != 0
        skips_scales = scales and getattr(step, "is_choice", False)
        if varies or skips_scales or isinstance(step, _READS_THE_ROW):
            return None
    return 1 / math.prod(scales)


def _without_cuts(steps: Iterable[p.Primitive]) -> list[p.Primitive]:
    return [
        p.Gate(step.tests, _without_cuts(step.then), _without_cuts(step.otherwise))
        if isinstance(step, p.Gate)
        else step
        for step in steps
        if not isinstance(step, p.Cut)
    ]


def _is_call(step: p.Primitive) -> bool:
    return isinstance(step, p.Call)


def _tosses_a_coin(step: p.Primitive) -> bool:
    return isinstance(step, p.Ceiling) and step.probability < 1


def _name_of(rollout: Rollout, is_meant: Callable[[p.Primitive], bool]) -> str:
    """Return the name of the innermost sampler that lowers to such a step."""
    samplers = reversed(list(with_parts(rollout.chain)))
    return next(s.text_name for s in samplers if any(map(is_meant, s.lower(StandInVocabulary()))))
