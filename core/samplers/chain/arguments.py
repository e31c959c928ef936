"""Describes a sampler's arguments: their allowed values, and why one was refused."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from samplers.errors import PassingError, SamplerError, is_passing, quote, suggestion

REQUIRED = dataclasses.MISSING

_KINDS = {float: "a number", int: "an integer", bool: "True or False", str: "a string"}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


@dataclasses.dataclass(frozen=True)
class Allowed:
    """Annotates an argument whose allowed values its type and bounds cannot spell out."""

    text: str


class Argument(NamedTuple):
    name: str
    default: Any
    allowed: str
    description: str


def check_class(sampler: type) -> None:
    """Raise `SamplerError` unless the class is a pydantic dataclass."""
    # The standard library's decorator leaves an `__init__` that validates nothing.
    holder = next((cls for cls in sampler.__mro__ if "__dataclass_fields__" in vars(cls)), sampler)
    if "__pydantic_fields__" not in vars(holder):
        raise SamplerError(
            f"{holder.__name__} must be decorated with pydantic.dataclasses.dataclass(frozen=True)."
        )


def arguments_of(sampler: type) -> list[Argument]:
    """Return a sampler class's arguments, in order."""
    fields: dict[str, FieldInfo] = sampler.__pydantic_fields__  # type: ignore[attr-defined]
    return [
        Argument(
            name,
            REQUIRED if field.is_required() else field.get_default(call_default_factory=True),
            _allowed(field.annotation, field.metadata),
            field.description or "",
        )
        for name, field in fields.items()
    ]


def argument_lines(sampler: type) -> list[str]:
    """Return a line for each argument, with its allowed values and its meaning."""
    arguments = arguments_of(sampler)
    width = max((len(argument.name) for argument in arguments), default=0)
    return [f"{a.name:{width}}  {a.allowed}. {a.description}".rstrip() for a in arguments]


def signature_of(sampler: Any, with_self: bool = False) -> inspect.Signature:
    """Return the signature of a sampler class. A default that a factory makes shows as `...`."""
    new = inspect.Parameter
    parameters = [new("self", new.POSITIONAL_ONLY)] if with_self else []
    for name, field in sampler.__pydantic_fields__.items():
        if field.init is not False:
            kind = new.KEYWORD_ONLY if field.kw_only is True else new.POSITIONAL_OR_KEYWORD
            default = ... if field.default_factory else field.default
            parameters.append(
                new(name, kind, default=new.empty if field.is_required() else default)
            )
    parameters.sort(key=lambda parameter: parameter.kind)
    # pydantic lets a required argument follow an optional one, which `Signature` would refuse.
    return inspect.Signature(parameters, __validate_parameters__=False)


def refusal_of(sampler: Any, error: ValidationError) -> SamplerError:
    """Return an error that says what was wrong with a call, in the sampler's own terms."""
    arguments = arguments_of(sampler)
    names = [argument.name for argument in arguments]
    faults = error.errors(include_url=False)
    # A misspelt keyword also shows as a missing argument, and is the more useful of the two.
    fault = next((f for f in faults if f["type"].startswith("unexpected_")), faults[0])
    place, takes = (
        next(iter(fault["loc"]), None),
        f"It takes: {', '.join(names) or 'no arguments'}.",
    )
    if place is None:
        reason = fault["msg"].removeprefix("Value error, ")
    elif fault["type"] == "unexpected_positional_argument":
        reason = f"too many arguments. {takes}"
    elif isinstance(place, str) and place not in names:
        reason = f"unknown argument {quote(place)}.{suggestion(place, names)} {takes}"
    else:
        name, _, allowed, _ = arguments[place if isinstance(place, int) else names.index(place)]
        reason = {
            "missing": f"is missing; it must be {allowed}.",
            "multiple_argument_values": "is given twice.",
        }.get(fault["type"], f"must be {allowed}; got {quote(fault['input'])}.")
        return refuse_argument(sampler.text_name, name, reason)
    kind = PassingError if is_passing(fault.get("ctx", {}).get("error")) else SamplerError
    return kind(f"{sampler.text_name}: {reason}")


def refuse_argument(sampler: str, argument: str, reason: str) -> SamplerError:
    """Return an error that reads "sampler: argument reason", and has `argument` as a field."""
    error = SamplerError(f"{sampler}: {argument} {reason}")
    error.argument = argument
    return error


def _allowed(kind: Any, notes: list[Any]) -> str:
    for note in notes:
        if isinstance(note, Allowed):
            return note.text
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return _allowed(parts[0], [*parts[1:], *notes])
    if origin is Literal:
        return " or ".join(f'"{part}"' for part in parts)
    if type(None) in parts:
        return ", or ".join(_allowed(part, notes) for part in parts)
    name = "None" if kind is type(None) else _KINDS.get(kind, f"of type {kind}")
    return name + _range(dict(_bounds(notes))) if kind in (int, float) else name


def _bounds(notes: list[Any]) -> Iterator[tuple[str, Any]]:
    for note in notes:
        if isinstance(note, FieldInfo):
            yield from _bounds(note.metadata)
        yield from ((bound, getattr(note, bound)) for bound in _BOUNDS if hasattr(note, bound))


def _range(bounds: dict[str, Any]) -> str:
    if bounds.keys() == {"ge", "le"}:
        return f" from {bounds['ge']} to {bounds['le']}"
    limits = [f"{words} {bounds[bound]}" for bound, words in _BOUNDS.items() if bound in bounds]
    return f" that is {' and '.join(limits)}" if limits else " that is finite"
