"""Bounds on chains and memory. Chains arrive in requests, so their cost must be bounded."""

from typing import NamedTuple

TEXT_BYTES = 256 * 1024
NESTING = 64
SAMPLERS = 64
STAGES = 8
SEQUENCE = 64  # characters or tokens in a breaker, and tokens in a repeat
NGRAM = 256  # tokens in a run that `no_repeat_ngram` looks for
MARKERS = 16  # that open a block, or that close one
FORCED = 256  # tokens in a forced text
PERIOD = 4096  # tokens in one turn of a loop
RANKED = 128  # tokens among which `KeepEntropy` chooses
BANNED_STRINGS, BANNED_BYTES = 4096, 128  # in a `ban_text`, and in each of its strings
SCRIPTS = 256  # names and ranges in a `scripts`
ALLOWED_IDS = 2**24  # an `allow` has a bit for each id up to its highest
KEYED_CONTEXT = 16  # tokens that a watermark hashes
CALL_WINDOW = 4096  # tokens that a `Call` is shown
INTEGER = 2**31 - 1

MAX_COST = 100  # the default, in the points of `samplers.batch.cost`
CACHE_BYTES = 32 * 2**20  # for each cache of chains: parsed, compiled, and read from requests
SCRATCH_BYTES = 512 * 2**20  # of a batch's working memory on a device


class Budget(NamedTuple):
    """A bound that all the samplers of one chain share."""

    counts: str
    most: int


SEARCHES = Budget("breakers and protect strings", 256)
ENCODINGS = Budget("text entries in biases and bans", 1024)
