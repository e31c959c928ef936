"""Registers the grammar samplers. It is always imported, so it imports no grammar engine."""

from collections.abc import Callable

from samplers import hookimpl
from samplers_grammars.rules import Choice, Grammar, JsonSchema, Quote, Regex, Tags


@hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    for rule in JsonSchema, Regex, Choice, Grammar, Quote, Tags:
        register(rule)
