"""Implements `samplers detect`."""

import argparse
import dataclasses
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from samplers import SamplerError
from samplers.toolkit.command_line import DEFAULT_MODEL, loading, read_piped_text
from samplers_watermark.detection import ENOUGH_TOKENS, THRESHOLD, detect
from samplers_watermark.keys import read_secret

_VERDICTS = {
    "marked": f"The text carries this key's watermark (p is at most {THRESHOLD}).",
    "not marked": "No watermark of this key was found.",
    "too short": f"The text is too short to tell. Give at least {ENOUGH_TOKENS} tokens.",
}


def configure(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Test whether a text carries a watermark.

    Give it what the model wrote, without the prompt. It loads only the model's tokenizer.
    """
    add = parser.add_argument
    add("file", nargs="?", default="-", metavar="FILE", help="default: standard input")
    add("--key", required=True, metavar="NAME", help="its secret is in SAMPLERS_WATERMARK_NAME")
    about = "the model that wrote the text (default: %(default)s)"
    add("--model", default=DEFAULT_MODEL, metavar="M", help=about)
    add("--context", type=int, default=4, metavar="N", help="as in the chain (default: 4)")
    add("--ids", action="store_true", help="the input is token ids, such as [12, 7, 99]")
    add("--json", action="store_true", help="print one JSON object")
    return _run


def _run(options: argparse.Namespace) -> None:
    read_secret(options.key)  # so that nobody waits for a tokenizer to hear of a missing secret
    text = _read(options.file)
    if options.ids:
        found = detect(_ids_in(text), options.key, context=options.context)
    else:
        found = detect(text, options.key, _tokenizer(options.model), context=options.context)
    if options.json:
        print(json.dumps({**dataclasses.asdict(found), "is_marked": found.is_marked}))
    else:
        print(f"p-value: {found.p_value:.3g}\ntokens scored: {found.tokens_scored}")
        print(_VERDICTS[found.verdict])


def _read(file: str) -> str:
    try:
        return read_piped_text("text") if file == "-" else Path(file).read_bytes().decode()
    except UnicodeDecodeError:
        raise SamplerError("The input is not UTF-8 text. Save it as UTF-8.") from None


def _ids_in(text: str) -> list[int]:
    words = re.findall(r"[^\s,\[\]]+", text)
    if not all(re.fullmatch(r"[0-9]{1,10}", word) for word in words):
        raise SamplerError("With --ids the input must be token ids, such as [12, 7, 99].")
    return list(map(int, words))


def _tokenizer(model: str) -> Any:
    try:
        from transformers import AutoTokenizer
    except ImportError:
        raise SamplerError(
            "Reading a text needs the model's tokenizer. Install transformers, or pass --ids."
        ) from None
    with loading(model):
        return AutoTokenizer.from_pretrained(model, model_max_length=sys.maxsize)
