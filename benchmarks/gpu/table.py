"""The benchmark: `cuda` beside `triton`, a device copy and the peers, in Markdown."""

import functools
import statistics
import sys
from collections.abc import Callable, Sequence

import torch

import samplers
from benchmarks.gpu import markdown, peers
from benchmarks.gpu.arena import CHAINS, Arena, Chains, DisagreementError
from benchmarks.gpu.clocks import Call
from benchmarks.random_chains import random_chain
from core.tests import interpreted

BACKENDS = "cuda", "triton"
UNIFORM = [("A", 1), ("A", 64), ("A", 256), ("B", 64), ("C", 64), ("E", 64), ("F", 64)]


class Table:
    def __init__(self, arena_of: Callable[[int], Arena]) -> None:
        self._arena_of = arena_of
        self.notes: dict[str, None] = {}  # in order, and each only once
        self.faults = 0

    def fill(self) -> None:
        markdown.head("Device time", "Beside", "Its time", *BACKENDS, *_each("{} ÷ it"))
        for name, rows in UNIFORM:
            self._uniform(name, rows)
        self._draw_only()
        for rows in 64, 256:
            self._mixed(rows)
        markdown.head("Host time, batch 256", *BACKENDS, "triton ÷ cuda")
        for name in "AC":
            self._host(name)
        # These come last because a peer may compile for minutes, or leave the device unusable.
        markdown.head("Device time", "Beside", "Its time", *BACKENDS, *_each("It ÷ {}"))
        for peer in peers.ALL:
            for name, rows in UNIFORM[1:]:
                self._peer(peer, name, rows)

    def _uniform(self, name: str, rows: int) -> None:
        arena, case = self._arena_of(rows), f"{name}, batch {rows}"
        _beside_a_copy(case, arena, self._steps(case, arena, [CHAINS[name]] * arena.rows))

    def _draw_only(self) -> None:
        arena, case, steps = self._arena_of(64), "A, batch 64, `sample(write=False)`", []
        for backend in BACKENDS:
            batch = arena.batch([CHAINS["A"]] * arena.rows, backend)
            steps.append(functools.partial(batch.sample, arena.logits, write=False))
            expected = batch.draw(batch.process(arena.restore()))
            if not torch.equal(batch.sample(arena.restore(), write=False), expected):
                self._fault(case, backend, "it draws other tokens than `process` and `draw`")
        _beside_a_copy(case, arena, steps)

    def _mixed(self, rows: int) -> None:
        arena, case = self._arena_of(rows), f"{rows} different chains"
        # No kernel runs tail-free.
        chains = [samplers.parse(random_chain(n, without="tail_free")) for n in range(arena.rows)]
        steps = self._steps(case, arena, chains)
        _beside_a_copy(case, arena, steps)
        times = [arena.time(step) for step in steps]
        means = [
            statistics.fmean(arena.time(arena.step([one] * arena.rows, backend)) for one in chains)
            for backend in BACKENDS
        ]
        ratios = (markdown.number(time / mean) for time, mean in zip(times, means, strict=True))
        both = " and ".join(map(markdown.time, means))
        markdown.row(case, "their uniform mean", both, *map(markdown.time, times), *ratios)

    def _host(self, name: str) -> None:
        arena = self._arena_of(256)
        chains = [CHAINS[name]] * arena.rows
        ours, tritons = (_host_times(arena, arena.batch(chains, backend)) for backend in BACKENDS)
        for how in ours:
            times = map(markdown.time, (ours[how], tritons[how]))
            markdown.row(f"{name}, {how}", *times, markdown.number(tritons[how] / ours[how]))

    def _peer(self, peer: str, name: str, rows: int) -> None:
        arena = self._arena_of(rows)
        try:
            bound = peers.ALL[peer](CHAINS[name], arena.restore(), arena.tokens)
            arena.check([bound.chain] * arena.rows, bound.as_logits(bound.run()))
            theirs = arena.time(bound.run)
        except NotImplementedError:
            return
        except Exception as error:
            self.notes[f"{peer} was skipped: {error!r:.200}"] = None
            return
        if bound.chain != CHAINS[name]:
            self.notes[f"Of chain {name}, {peer} runs only `{bound.chain}`."] = None
        times = [arena.time(arena.step([CHAINS[name]] * arena.rows, b)) for b in BACKENDS]
        _print(f"{name}, batch {rows}", peer, theirs, times, [theirs / time for time in times])

    def _steps(self, case: str, arena: Arena, chains: Chains) -> list[Call]:
        """Return each backend's step, once it has been compared with `array`."""
        steps = [arena.step(chains, backend) for backend in BACKENDS]
        for backend, step in zip(BACKENDS, steps, strict=True):
            arena.restore()
            try:
                arena.check(chains, step())
            except DisagreementError as error:
                self._fault(case, backend, error)
        return steps

    def _fault(self, case: str, backend: str, reason: object) -> None:
        self.faults += 1
        markdown.row(case, f"**{backend} is wrong**: {reason}", *[""] * 5)


def _beside_a_copy(case: str, arena: Arena, steps: Sequence[Call]) -> None:
    copy = functools.partial(torch.empty_like(arena.logits).copy_, arena.logits)
    for label, flushed in (case, False), (f"{case}, L2 flushed", True):
        floor, *times = (arena.time(run, flushed) for run in (copy, *steps))
        _print(label, "copy", floor, times, [time / floor for time in times])


def _host_times(arena: Arena, batch: samplers.Batch) -> dict[str, float]:
    """Return the time of `process` alone, by what has changed and who holds the tokens."""
    keys, held = list(range(arena.rows)), arena.history(arena.tokens)

    def time(change: Call, **options: object) -> float:
        return arena.clocks.host(
            lambda: batch.process(arena.logits, **options), lambda: (arena.restore(), change())
        )

    return {
        "steady": time(lambda: None),
        "after `extend`": time(lambda: batch.extend_all([1] * arena.rows)),
        "reordered": time(keys.reverse, keys=keys),
        "engine's `History`": time(lambda: None, history=held),
    }


def _each(title: str) -> list[str]:
    return [title.format(backend) for backend in BACKENDS]


def _print(case: str, beside: str, its: float, times: list[float], ratios: list[float]) -> None:
    markdown.row(case, beside, *map(markdown.time, [its, *times]), *map(markdown.number, ratios))


def main(dry_run: bool) -> int:
    if dry_run:
        interpreted.speed_up()
    arena_of = functools.cache(lambda rows: Arena(rows, dry_run))
    print(arena_of(1).description)
    table = Table(arena_of)
    try:
        table.fill()
    finally:
        print("", *table.notes, sep="\n")
    print(f"Cases in which a backend is wrong: {table.faults}.")
    return 1 if table.faults else 0


if __name__ == "__main__":
    sys.exit(main("--dry-run" in sys.argv))
