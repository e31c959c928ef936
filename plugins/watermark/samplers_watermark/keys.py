"""Finds the secret that a key's name stands for. No message here quotes what might be a secret."""

import os
import re

from samplers import SamplerError

NAME_RULE = "a name of up to 64 letters, digits and underscores that starts with a letter"


def check_name(key: object) -> None:
    """Refuse a key that is not a name."""
    if not (isinstance(key, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", key)):
        raise SamplerError(
            f'key must be {NAME_RULE}, such as "main". The secret itself goes in the environment '
            "variable SAMPLERS_WATERMARK_MAIN."
        )


def read_secret(key: str) -> int:
    """Return the secret of the key with this name, from the environment."""
    check_name(key)
    variable = f"SAMPLERS_WATERMARK_{key.upper()}"
    text = os.environ.get(variable, "").strip()
    if re.fullmatch(r"[0-9]{1,20}", text) and int(text) < 2**64:
        return int(text)
    raise SamplerError(
        f"The watermark's secret in {variable} is {'malformed' if text else 'not set'}. Set it to "
        "a decimal integer below 2**64. To make a new one, run: "
        "python -c 'import secrets; print(secrets.randbits(64))'"
    )
