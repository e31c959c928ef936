"""Counts the schemas that each grammar engine accepts, and the documents that it gets wrong.

    python -m benchmarks.schemas FOLDER [--engine NAME] [--details]

It fails if an invalid document passes, or a refusal names no keyword and JSON path. FOLDER has one
folder for each set. A file there is a `{schema, tests}` or a list of them, and a test has `data`
and `valid`. The counts in the docs are from two public sets, which are not in this repository:

- `test-suite/`: 17 keyword files of `tests/draft2020-12/` in json-schema-org/JSON-Schema-Test-Suite
  at 44401e0c (MIT).
- `real/`: 25 files of `maskbench/data/` in guidance-ai/jsonschemabench at ba103c73 (no licence
  stated; arXiv:2501.10868).
"""

import argparse
import collections
import json
import re
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from samplers import Batch, SamplerError
from samplers_grammars import JsonSchema

ENGINES = ["llguidance", "outlines", "lmfe"]
COLUMNS = ["Accepted", "Refused", "Valid documents blocked", "Invalid documents passed"]
END = 256
_NAMED = re.compile(r"""["'`][$\w-]+["'`].* at \$|the schema is false""")


def byte_tokenizer():
    """A token's id is its byte, so that no result depends on how a text is split."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    moved = iter(letter for letter in alphabet if ord(letter) > 255)
    ids = {chr(byte) if chr(byte) in alphabet else next(moved): byte for byte in range(256)}
    core = Tokenizer(models.BPE(ids, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")


class Writer:
    """Looks for a spelling of a document that an engine lets through.

    Engines differ in spacing, key order, escapes and numbers, so each part is written in the first
    way that the masks allow. One pass prefers few spaces and short forms, and one the opposite.
    """

    def __init__(self, rule, schema, tokenizer):
        self._batch, self._output, self._masks = Batch(tokenizer, backend="array"), b"", {}
        self._batch.add(0, rule)
        self._orders = _key_orders(schema)
        merged = [key for order in self._orders for key in order]  # as by an `allOf`
        self._orders += [merged, merged[::-1]]

    def passes(self, document):
        for preference in (1, -1):
            self._preference = preference
            if self._value(b"", document, None) is not None:
                return True
        return False

    def _allows(self, text, token):
        if text not in self._masks:
            kept = min(len(text), len(self._output))
            while text[:kept] != self._output[:kept]:
                kept -= 1
            self._batch.rewind(0, kept)
            self._batch.extend(0, list(text[kept:]))
            self._output = text
            self._masks[text] = self._batch.process(np.zeros((1, END + 1), np.float32))[0] == 0
        return self._masks[text][token]

    def _piece(self, text, piece):
        """`text` and the piece, with or without a space between. None is the end, or a failure."""
        if text is None or piece is None:
            return text if text is not None and self._allows(text, END) else None
        for space in ("", " ")[:: self._preference]:
            whole = text + (space + piece).encode(errors="surrogatepass")
            if all(self._allows(whole[:at], whole[at]) for at in range(len(text), len(whole))):
                return whole
        return None

    def _value(self, text, value, then):
        for attempt in self._attempts(text, value) if text is not None else ():
            if (whole := self._piece(attempt, then)) is not None:
                return whole
        return None

    def _attempts(self, text, value):
        if isinstance(value, dict | list) and not value:
            opening, closing = json.dumps(value)
            yield self._piece(self._piece(text, opening), closing)
        elif isinstance(value, list):
            text = self._piece(text, "[")
            for count, item in enumerate(value, 1):
                text = self._value(text, item, "," if count < len(value) else "]")
            yield text
        elif isinstance(value, dict):
            for keys in self._arrangements(value):
                whole = self._piece(text, "{")
                for key in keys:
                    whole = self._value(whole, key, ":")
                    whole = self._value(whole, value[key], "}" if key == keys[-1] else ",")
                yield whole
        else:
            for spelling in _spellings(value)[:: self._preference]:
                yield self._piece(text, spelling)

    def _arrangements(self, keys):
        """The document's own order of keys, and each order that the schema gives them."""
        found = [tuple(keys)]
        for order in self._orders:
            found.append(tuple(dict.fromkeys([*(key for key in order if key in keys), *keys])))
        return list(dict.fromkeys(found))[:: self._preference]


def _key_orders(part):
    if not isinstance(part, dict | list):
        return []
    own = [key for key in part if isinstance(key, str)]
    inner = part.values() if isinstance(part, dict) else part
    return [own, *(order for value in inner for order in _key_orders(value))]


def _spellings(value):
    found = [json.dumps(value, ensure_ascii=False), json.dumps(value)]
    if type(value) in (int, float):
        found += [str(int(value)), f"{int(value)}.0"] if value == int(value) else []
        found += [f"{value:e}"] if float(f"{value:e}") == value else []
        found += [np.format_float_positional(value, trim="0")] if type(value) is float else []
    return list(dict.fromkeys(found))


def read(folder):
    for file in sorted(folder.glob("*.json")):
        content = json.loads(file.read_text(encoding="utf-8"))
        for number, case in enumerate(content if isinstance(content, list) else [content]):
            yield f"{file.name}[{number}]", case


def count(engine, folder, tokenizer):
    """The totals, and a line for each thing that went amiss, with whether it is a failure."""
    totals, notes = collections.Counter(), []
    for name, case in read(folder):
        try:
            writer = Writer(
                JsonSchema(json.dumps(case["schema"]), engine), case["schema"], tokenizer
            )
        except SamplerError as error:
            totals["refused"] += 1
            notes.append((not _NAMED.search(str(error)), f"{name} is refused: {error}"))
            continue
        totals["accepted"] += 1
        for test in case["tests"]:
            kind = "valid" if test["valid"] else "invalid"
            totals[kind] += 1
            if writer.passes(test["data"]) != test["valid"]:
                totals[f"wrong {kind}"] += 1
                verb = "blocks" if test["valid"] else "passes"
                notes.append((not test["valid"], f"{name} {verb} {json.dumps(test['data']):.200}"))
    return totals, notes


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--engine", action="append", choices=ENGINES, help="the default is all")
    parser.add_argument(
        "--details", action="store_true", help="list refusals and blocked documents"
    )
    options = parser.parse_args(arguments)
    folders = sorted({file.parent for file in options.folder.glob("*/*.json")})
    if not folders:
        parser.error(f"{options.folder} has no folder of .json files.")
    tokenizer, has_failed = byte_tokenizer(), False
    print(f"| Engine | Set | {' | '.join(COLUMNS)} |\n{'| --- ' * (2 + len(COLUMNS))}|")
    for engine in options.engine or ENGINES:
        for folder in folders:
            totals, notes = count(engine, folder, tokenizer)
            wrong = (
                f"{totals[f'wrong {kind}']} of {totals[kind]}" for kind in ("valid", "invalid")
            )
            cells = engine, folder.name, totals["accepted"], totals["refused"], *wrong
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            for is_failure, note in notes:
                has_failed |= is_failure
                if is_failure or options.details:
                    print(f"{'FAILED ' * is_failure}{engine}: {note}", file=sys.stderr)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
