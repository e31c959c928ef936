"""Registers the dialects and forms. It is always imported, so their tables load on demand."""

from collections.abc import Callable

from samplers import hookimpl


@hookimpl
def register_dialects(register: Callable[..., None]) -> None:
    from samplers_presets.dialects import DIALECTS

    for dialect in DIALECTS:
        register(dialect)


@hookimpl
def register_forms(register: Callable[..., None]) -> None:
    from samplers_presets.forms import FORMS

    for form in FORMS:
        register(form)
