"""Reads standard input, for an argument that is given as `-`."""

import sys

from samplers.errors import SamplerError
from samplers.toolkit.command_line.printing import print_note

_MOST_BYTES = 16 * 2**20


def read_standard_input(what: str) -> bytes:
    """Return all of standard input. `what` names its content in messages, as in "prompt"."""
    if sys.stdin is None:
        raise SamplerError(f"Standard input is closed, so the {what} cannot be read from it.")
    if sys.stdin.isatty():
        print_note("samplers", f"reading the {what} from standard input; end it with Ctrl-D")
    data = sys.stdin.buffer.read(_MOST_BYTES + 1)
    if not data:  # most likely the command before the pipe has failed
        raise SamplerError(f"Standard input is empty. It should hold the {what}.")
    if len(data) > _MOST_BYTES:
        raise SamplerError(f"The {what} on standard input is larger than 16 MiB.")
    return data


def read_piped_text(what: str) -> str:
    """Return all of standard input as text. `what` names its content in messages."""
    try:
        return read_standard_input(what).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SamplerError(f"The {what} on standard input must be valid UTF-8.") from None
