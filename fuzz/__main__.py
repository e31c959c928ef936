"""Fuzz a parser with atheris. Exits 1, and saves the input, if it finds a fault."""

import argparse
import importlib
import multiprocessing
import random
import sys
import tempfile
import zlib
from pathlib import Path

from fuzz import TARGETS

_GUIDES = ["samplers", "samplers_grammars", "samplers_presets", "samplers_trace"]
_LONGEST_INPUT = 4096
_HANG_SECONDS = 60


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--seconds", type=int, help="fuzz for this long")
    length.add_argument("--runs", type=int, help="try this many inputs")
    length.add_argument("--replay", type=Path, nargs="+", metavar="FILE", help="check saved inputs")
    parser.add_argument("--seed", type=int, default=0, help="0, the default, picks one")
    parser.add_argument("--corpus", type=Path, help="keep the inputs here, and start from them")
    options = parser.parse_args()
    if options.replay:
        target = importlib.import_module(f"fuzz.{options.target}")
        for path in options.replay:
            target.check(path.read_bytes())
        return 0
    # libFuzzer ends its process without unwinding, so a parent has to clean up after it.
    with tempfile.TemporaryDirectory() as scratch:
        child = multiprocessing.get_context("fork").Process(target=_fuzz, args=(options, scratch))
        child.start()
        child.join()
    return 1 if child.exitcode else 0


def _fuzz(options, scratch):
    import atheris

    tempfile.tempdir = scratch
    corpus = options.corpus or Path(scratch, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    with atheris.instrument_imports(include=_GUIDES):
        target = importlib.import_module(f"fuzz.{options.target}")
        for number, seed in enumerate(target.seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
            target.check(seed)  # here, so that what the library imports late is instrumented too

    dictionary = Path(scratch, "dictionary")
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.WORDS)
    dictionary.write_text("".join(f'"{word}"\n' for word in escaped))

    def mutate(data, most, seed):
        """Changes to bytes reach the syntax, and changes to structure what lies behind it."""
        dice = random.Random(seed)
        changed = target.mutate(data, dice) if dice.random() < 0.5 else None
        return atheris.Mutate(data, most) if changed is None else changed[:most]

    def check(data):
        try:
            target.check(data)
        except BaseException:  # libFuzzer saves it in an exit handler, which a forked child skips
            (path := Path(f"crash-{options.target}-{zlib.crc32(data):08x}")).write_bytes(data)
            print(f"To see it again: python -m fuzz {options.target} --replay {path}", flush=True)
            raise

    flags = {
        "dict": dictionary,
        "seed": options.seed,
        "max_len": _LONGEST_INPUT,
        "timeout": _HANG_SECONDS,
        "print_final_stats": 1,
        "reload": 0,  # rereading the corpus by the clock would make a seeded run vary
        "max_total_time": options.seconds or 0,
        "runs": -1 if options.runs is None else options.runs,
    }
    arguments = ["fuzz", str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    atheris.Setup(arguments, check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
