"""The errors that the library raises, and how their messages quote input."""

import contextlib
import difflib
import reprlib
import warnings
from collections.abc import Iterable
from typing import Any, Literal

# A message quotes up to two pieces of input, and at most 200 characters in all.
_QUOTE_LENGTH = 80

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = _QUOTE_LENGTH
_brief.maxlevel = 3


class SamplerError(ValueError):
    """A chain, an argument or a call was refused. The message names the cause and the fix."""

    argument: str | None = None
    """The name of the sampler's argument that is at fault, if one is."""


class NoLiveTokenError(SamplerError):
    """A token was asked of a row whose logits are all `-inf` or NaN."""

    tokens: Any = None
    """What each row drew, with -1 for such a row."""


class PassingError(SamplerError):
    """The machine could not check a chain just now. The same chain may pass when tried again."""


Cause = Literal["invalid", "forbidden", "cost", "unsupported", "too_large", "busy"]


class Refusal(SamplerError):
    """A server or an engine will not run a request. `cause` is the label for the metrics."""

    def __init__(self, message: str, cause: Cause = "unsupported") -> None:
        super().__init__(message)
        self.cause = cause


class BackendWarning(RuntimeWarning):
    """A backend cannot run where it should, so a slower one takes its place."""


class EarlyEndWarning(RuntimeWarning):
    """A request gets its end token because its grammar cannot go on."""


def warn(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Warn without ever raising, whatever the filters and the log may do.

    Under `-W error` the warning is shown as usual, so that it is not lost.
    """
    with contextlib.suppress(Exception):
        try:
            warnings.warn(message, category, stacklevel=2)
        except category as warning:
            warnings.showwarning(warning, category, __file__, 0)


def is_passing(error: BaseException | None) -> bool:
    """Return whether a refusal goes back to a `PassingError`, so that no cache may keep it."""
    return error is not None and (isinstance(error, PassingError) or is_passing(error.__context__))


def raise_if_out_of_memory(error: BaseException) -> None:
    """Raise an error again if it is for want of memory, and so is no fault of any one request."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":  # torch's
        raise error


def quote(value: object) -> str:
    """Return a short `repr`, whatever the size of `value`."""
    try:
        text = _brief.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a huge integer"
    return text if len(text) <= _QUOTE_LENGTH else text[: _QUOTE_LENGTH - 3] + "..."


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the nearest known name, or "" if none is near."""
    nearest = difflib.get_close_matches(str(name)[:_QUOTE_LENGTH].lower(), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
