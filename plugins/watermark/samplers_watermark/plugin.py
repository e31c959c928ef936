"""Registers `watermark` and `samplers detect`. It is imported whenever samplers is used."""

from collections.abc import Callable

from samplers import hookimpl
from samplers_watermark import command
from samplers_watermark.rules import Watermark


@hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    register(Watermark)


@hookimpl
def register_commands(register: Callable[..., None]) -> None:
    register("detect", command.configure)
