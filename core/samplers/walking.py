"""Walks the steps of a lowered chain: into its branches, and from stage to stage."""

from collections.abc import Iterable, Iterator

from samplers.primitives import (
    Bend,
    Call,
    Ceiling,
    Cut,
    Edit,
    Force,
    Gate,
    KeepBest,
    Mask,
    Observe,
    Primitive,
    ScaleByEntropy,
)


def flattened(steps: Iterable[Primitive]) -> Iterator[Primitive]:
    """Yield each step, and after it the tests and the branches that it holds."""
    for step in steps:
        yield step
        yield from getattr(step, "tests", ())
        if isinstance(step, Gate):
            yield from flattened([*step.then, *step.otherwise])


def count_ceilings(steps: Iterable[Primitive]) -> int:
    """Return how many random streams the steps use. A `Gate`'s branches share theirs."""
    return sum(
        max(map(count_ceilings, (step.then, step.otherwise)))
        if isinstance(step, Gate)
        else isinstance(step, Ceiling)
        for step in steps
    )


def stages(steps: Iterable[Primitive]) -> list[list[Primitive]]:
    """Split steps into stages, after each of which a kernel must write the row and read it anew.

    Within a stage, a row is only an interval of its values and a temperature. A stage ends where
    that form breaks: before an edit that follows a cut, after a `Bend` or a protecting `Ceiling`,
    and around a `Call`. A `Gate` counts as its branch with more stages, and what only
    reads tokens or drops them at the start belongs to no stage.
    """
    found: list[list[Primitive]] = []
    has_cut, has_ended = False, True
    for step in _longest_way(steps):
        if has_ended or isinstance(step, Call) or (has_cut and isinstance(step, Edit)):
            found.append([])
            has_cut = False
        found[-1].append(step)
        has_cut |= isinstance(step, Cut | ScaleByEntropy)
        is_protecting = isinstance(step, Ceiling) and len(step.protected) > 0
        has_ended = is_protecting or isinstance(step, Bend | Call)
    return found


def _longest_way(steps: Iterable[Primitive]) -> Iterator[Primitive]:
    for step in steps:
        if isinstance(step, Gate):
            ways = [list(_longest_way(branch)) for branch in (step.then, step.otherwise)]
            yield from max(ways, key=lambda way: (len(stages([KeepBest(1), *way])), len(way)))
        elif not isinstance(step, Mask | Observe | Force):
            yield step
