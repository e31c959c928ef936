"""Working memory on a device, and how many teams it has room for. Most chains need none."""

from __future__ import annotations

from typing import NamedTuple

from samplers.arrays import Array, Ops
from samplers.backends.cuda.driver import TEAM_SIZES, Kernel

MARKS_BYTES, ARENA_BYTES = 80 * 2**20, 48 * 2**20


class Sizes(NamedTuple):
    """How many 4-byte words a step needs of each part of the scratch."""

    marks: int  # for each team
    wide: int  # for each team
    tokens: int  # for each block


class Plan(NamedTuple):
    teams: int
    team_size: int
    fields: tuple[int, ...]  # of a `launch.Scratch`


class Scratch:
    """Working memory on a device.

    It grows with the largest step. Steps that share it must follow one another on the device.
    """

    def __init__(self, xp: Ops, largest_team: int = max(TEAM_SIZES)) -> None:
        self.xp, self._largest_team = xp, largest_team
        # The marks are all zero between steps, so they have memory of their own.
        self._memory: dict[str, Array] = dict.fromkeys(["marks", "arena"], xp.zeros(0, "int32"))
        self._plans: dict[tuple[Kernel, int, Sizes], Plan] = {}

    def reserve(self) -> None:
        """Grow to the bound."""
        self._address("marks", MARKS_BYTES // 4)
        self._address("arena", ARENA_BYTES // 4)

    def plan(self, kernel: Kernel, rows: int, sizes: Sizes) -> Plan:
        """Return a step's teams and their scratch. With too little, a team takes more rows."""
        key = kernel, rows, sizes
        if (plan := self._plans.get(key)) is None:
            plan = self._plan(kernel, rows, sizes)
            self._plans[key] = plan
        return plan

    def _plan(self, kernel: Kernel, rows: int, sizes: Sizes) -> Plan:
        def teams_that_fit(team_size: int) -> int:
            by_marks = MARKS_BYTES // 4 // max(sizes.marks, 1)
            by_arena = ARENA_BYTES // 4 // max(sizes.wide + team_size * sizes.tokens, 1)
            return min(rows, by_marks, by_arena)

        teams = max(teams_that_fit(1), 1)
        if teams < rows:  # rows are dealt out in advance, so no team should wait for its turn
            teams = min(teams, kernel.capacity[1])
        team_size = min(kernel.team_size(teams), self._largest_team)
        while team_size > 1 and teams_that_fit(team_size) < teams:
            team_size //= 2
        wide_words = teams * sizes.wide
        arena = self._address("arena", wide_words + teams * team_size * sizes.tokens)
        marks = self._address("marks", teams * sizes.marks)
        return Plan(teams, team_size, (marks, arena, arena + 4 * wide_words, sizes.tokens))

    def _address(self, name: str, words: int) -> int:
        """Return the address of so many words. Old memory goes first, so that it never adds up."""
        if len(self._memory[name]) < words:
            self._plans, self._memory[name] = {}, self.xp.zeros(0, "int32")
            self._memory[name] = self.xp.zeros(words, "int32")
        return self._memory[name].data_ptr()
