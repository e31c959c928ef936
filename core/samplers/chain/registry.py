"""The samplers that chain text can name."""

import functools

from samplers import hooks
from samplers.chain.arguments import check_class
from samplers.chain.sampler import Sampler


@functools.cache
def known_samplers() -> dict[str, type[Sampler]]:
    """Return the samplers that the plugins register, by their names in chain text."""
    return hooks.collect("register_samplers", _named)


def _named(sampler: type[Sampler]) -> tuple[str, type[Sampler]]:
    check_class(sampler)
    return sampler.text_name, sampler
