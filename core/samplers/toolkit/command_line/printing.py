"""Keeps text from a user, a file or a model from steering the terminal."""

import re
import sys

_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029"  # control characters, but for tab and newline
    r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u206f"  # those that change the direction of text
    r"\ud800-\udfff]"  # surrogates, which a stream may write as raw bytes
)


def printable(text: object) -> str:
    """Return `text` with its control and direction characters escaped, but for tab and newline.

    The escapes are JSON's, so a string in chain text or in JSON keeps its meaning.
    """
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", str(text))


def print_note(label: str, message: object) -> None:
    """Print a message as one line of standard error."""
    print(f"{label}:", *printable(message).splitlines(), file=sys.stderr)
