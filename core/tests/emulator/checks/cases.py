"""Batches that take the kernel down each of its ways, and a means to choose the emulated card."""

import contextlib
import dataclasses
import functools
import itertools
import os
from unittest import mock

import numpy as np
import pydantic
import torch
from tokenizers import Tokenizer, decoders, models

import emulator
import oracle
import random_inputs
from agreement import assert_agrees
from fixed_follower import FixedFollower
from runners import Runner, read
from samplers import Sampler, parse
from samplers.arrays import ops_for
from samplers.backends import workspace
from samplers.backends.cuda import cache, driver
from samplers.primitives import Mask

os.environ.setdefault("SAMPLERS_WATERMARK_TEST", "1234567890123456789")

END_TOKEN = 3
CHAIN_A = "temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)"
EDITS = (
    "repetition_penalty(1.3) | frequency_penalty(0.01) | dry(0.8, breakers=[]) | no_repeat_ngram(4)"
)
TEXT = 'ban_text(["ab", "Я中", "bяa"]) | scripts(ban=["Han"], penalty=2)'
FEW = 'allow([0, 5, 6, 40, 1030, 1500]) | ban_text(["aa", "b"], penalty=1)'

# A chain, its kind of row, and the share of the tokens that a mask allows it.
MIXED = [
    (CHAIN_A, "peaked", None),
    (f"{EDITS} | {TEXT} | top_p(0.95)", "flat", 0.6),
    ("dry(1, breakers=[[2], [4, 5]]) | logit_bias({1: 2, 1500: -1}) | eta(0.01)", "nan", None),
    ("ban([[1], [2, 6]]) | min_length(999) | typical(0.8, 3) | top_k(9)", "ascending", None),
    ("top_k(1800) | presence_penalty(1) | top_n_sigma(2) | p_less()", "tied", 0.9),
    ("known_tokens() | top_h(0.7) | dynamic_temperature(0.5, 2)", "flat", None),
    ("xtc(1, 0.001, protect=[0, 1]) | quadratic_smoothing(0.3) | top_p(0.9)", "descending", None),
    ("top_k(30) | xtc(1, 0.02, 2) | temperature(0)", "masked", None),
    ("temperature(1.5) | mirostat(6)", "outlier", 0.5),
    (f"{FEW} | min_p(0.01, 5) | adaptive_p(0.05)", "periodic", None),
    ("repetition_penalty(2) | top_p(0.5)", "infinite", None),
    ("top_k(40) | top_p(0.5)", "constant", 0.99),
    ("min_p(0.001) | watermark('test')", "peaked", 0.9),
    ("temperature(2)", "dead where allowed", 0.5),
    ("when(inside([[1]], [[2, 2]]), top_k(3), length_bias(0.1)) | stop_loops(9, 2)", "flat", None),
    ("phrase_bias([[[4], 2], [[5, 1500], 1]]) | when(position(9), force([7, 1500]))", "flat", 0.9),
]


@functools.cache
def tokenizer():
    """Return one with 1,600 short words. It is a bare Rust one, since transformers loads slowly."""
    runs = (itertools.product("abя中", repeat=length) for length in range(1, 7))
    words = ["".join(letters) for letters in itertools.islice(itertools.chain(*runs), 1600)]
    rust = Tokenizer(models.BPE({word: token for token, word in enumerate(words)}, []))
    rust.decoder = decoders.Fuse()
    return rust


@pydantic.dataclasses.dataclass(frozen=True)
class RandomMask(Sampler):
    vocab: int
    share: float
    seed: int

    def allowed(self):
        return np.random.default_rng(self.seed).random(-(-self.vocab // 32) * 32) < self.share

    def lower(self, vocabulary):
        return [Mask(lambda: FixedFollower(self.allowed()), END_TOKEN)]


@dataclasses.dataclass(frozen=True)
class Case:
    request: oracle.Request  # without the mask, which the oracle does not know
    row: np.ndarray
    mask: RandomMask | None = None

    def masked(self, row):
        if self.mask is None:
            return row
        row = np.where(self.mask.allowed()[: len(row)], row, -np.inf)
        if not oracle.live(row).any():
            row[END_TOKEN] = 0
        return row


def history(dice, vocab, length):
    """Tokens from all over the vocabulary, so that every block has some. It ends in a repeat."""
    alphabet = [*range(8), *dice.choices(range(vocab), k=length // 4), vocab - 1]
    tokens = dice.choices(alphabet, k=length - 6)
    return [*tokens, *tokens[2:8]]


def case(chain, kind, vocab, share=None, *, length=60, seed=0, tokenizer=None):
    dice = random_inputs.Dice(f"{chain} {kind} {seed}")
    row = random_inputs.row(dice, kind if kind in random_inputs.ROWS else "flat", vocab)
    tokens, split = history(dice, vocab, length), length // 3
    request = oracle.Request(
        parse(chain), tokens[:split], tokens[split:], dice.getrandbits(63), tokenizer, [END_TOKEN]
    )
    mask = None if share is None else RandomMask(vocab, share, request.seed)
    if kind == "infinite":
        row[[1, vocab // 2, vocab - 1]] = np.inf
    elif kind == "dead where allowed":
        row[mask.allowed()[:vocab]] = -np.inf
    return Case(request, row, mask)


def mixed(vocab, seed=0):
    """Every primitive that the kernel has, and masks."""
    return [
        case(chain, kind, vocab, share, seed=seed, tokenizer=tokenizer())
        for chain, kind, share in MIXED
    ]


def batch_of(cases, backend="cuda"):
    requests = [
        dataclasses.replace(c.request, chain=c.request.chain | c.mask) if c.mask else c.request
        for c in cases
    ]
    return Runner(backend, "torch").batch_of(requests)


def logits_of(cases, dtype="float32"):
    return Runner("cuda", "torch", dtype).logits([case.row for case in cases])


def assert_right(cases, results):
    """The results are the oracle's."""
    dtype = str(results.dtype).removeprefix("torch.")
    for case, row, result in zip(cases, read(logits_of(cases, dtype)), read(results), strict=True):
        assert_agrees(case.request, case.masked(row), result, dtype)


def count(name):
    return emulator.variable(name).value


@contextlib.contextmanager
def card(multiprocessors, major=9):
    """Batches that are made under this find such a GPU."""
    variables = emulator.variable("multiprocessors"), emulator.variable("major")
    before, machine_code = [variable.value for variable in variables], cache.machine_code

    def install(values):
        for variable, value in zip(variables, values, strict=True):
            variable.value = value
        driver.kernel_for.cache_clear()

    install((multiprocessors, major))
    try:
        # The emulator's code is the same for every architecture, so it need not be compiled again.
        with mock.patch.object(cache, "machine_code", lambda f, _: machine_code(f, "sm_90")):
            yield
    finally:
        install(before)


@contextlib.contextmanager
def masks_in_parts():
    """CPU tensors take a device's way, whose table has room for one new mask at a time."""
    with (
        mock.patch.object(ops_for(torch.zeros(1, 1)), "on_host", False),
        mock.patch.object(workspace, "MASK_BYTES", 0),
    ):
        yield
