"""Registers the loggers and their commands. It is imported whenever samplers is used."""

from collections.abc import Callable

from samplers import hookimpl
from samplers_trace.rules import LogLogits, LogSequence


@hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    register(LogLogits)
    register(LogSequence)


@hookimpl
def register_commands(register: Callable[..., None]) -> None:
    from samplers_trace.compare import command as compare
    from samplers_trace.explain import command as explain

    register("explain", explain.configure)
    register("compare", compare.configure)
