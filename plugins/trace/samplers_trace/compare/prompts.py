"""Reads a file of prompts."""

import json
import re
from pathlib import Path

from samplers import SamplerError
from samplers.toolkit import quote
from samplers.toolkit.command_line import read_piped_text


def read(path: str) -> list[str]:
    """Return a prompt for each line that is not blank. The lines of a `.jsonl` file are JSON."""
    where = f"--prompts {quote(path)}"
    try:
        text = read_piped_text("prompt list") if path == "-" else Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise SamplerError(f"{where}: Not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise SamplerError(f"{where}: {error.strerror}.") from None
    is_json = path.lower().endswith(".jsonl")
    prompts = [
        _from_json(line, f"{where}, line {number}") if is_json else line
        for number, line in enumerate(re.split(r"\r?\n", text), 1)
        if line.strip()
    ]
    if not prompts:
        raise SamplerError(f"{where}: The file has no prompts. Put one on each line.")
    return prompts


def _from_json(line: str, where: str) -> str:
    try:
        value = json.loads(line)
        prompt = value.get("prompt") if isinstance(value, dict) else value
        if isinstance(prompt, str):
            prompt.encode()  # JSON can spell half of a surrogate pair, which no tokenizer takes
            return prompt
    except (ValueError, RecursionError):
        pass
    raise SamplerError(
        f'{where}: Expected a JSON string, or an object with one under "prompt"; got {quote(line)}.'
    )
