"""The HTML report."""

from collections.abc import Sequence

from samplers_trace.explain.story import Story


def page(stories: Sequence[Story]) -> str:
    raise NotImplementedError
