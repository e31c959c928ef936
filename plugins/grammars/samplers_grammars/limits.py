"""Bounds on what a rule may hold. Rules arrive in requests, and compiling holds up a server."""

from samplers import SamplerError

BYTES = 100_000  # of a schema, a Lark text, a quote's text, a rule's tags, or a short choice
OPTIONS = 1000  # of a short choice, the only kind that a server takes
LONG_OPTIONS, LONG_BYTES = 100_000, 10_000_000  # of any choice
TAGS = 128  # items, or triggers
GAP = 8  # bytes of white space between a marker and the text that a grammar constrains
PATTERN_BYTES = 10_000
DEPTH = 64  # of a schema's JSON, or of brackets in a pattern or a Lark text
SUBSCHEMAS = 2000
BRANCHES = 1000  # entries in a keyword, alternatives in a pattern, or definitions in a Lark text
COMBINATIONS = 256
CACHE_BYTES = 128 * 2**20  # of compiled grammars, for each tokenizer
CHECKED_BYTES = 32 * 2**20  # of the sources that are known to be sound
SECONDS_PER_EFFORT = 0.025  # of CPU time, to compile


def check(what: str, count: int, most: int, unit: str) -> None:
    if count > most:
        raise SamplerError(f"{what} may have at most {most:,} {unit}; got {count:,}.")
