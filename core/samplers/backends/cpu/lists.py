"""Reads the lists of token ids that come with a step."""

from __future__ import annotations

from samplers.backends.cpu.compiling import kernel, lanewise, view
from samplers.backends.cpu.floats import Ints


@view
def nth_list(lists: Ints, number: int) -> Ints:
    return lists[lists[number] : lists[number + 1]]


@kernel
def stands_at(tokens: Ints, start: int, run: Ints) -> bool:
    if start < 0 or start + len(run) > len(tokens):
        return False
    matched = 0
    while matched < len(run) and tokens[start + matched] == run[matched]:
        matched += 1
    return matched == len(run)


@kernel
def bisect(ordered: Ints, token: int) -> int:
    first, last = 0, len(ordered)
    while first < last:
        middle = (first + last) // 2
        first, last = (middle + 1, last) if ordered[middle] < token else (first, middle)
    return first


@lanewise
def holds(ordered: Ints, token: int) -> bool:
    place = bisect(ordered, token)
    return place < len(ordered) and ordered[place] == token
