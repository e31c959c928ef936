"""A step under a JSON Schema, applying its masks, and the first mask of a long choice."""

import json
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any

import llguidance.hf
import llguidance.numpy
import numpy as np
import torch
from llguidance import LLExecutor, LLMatcher
from pydantic.dataclasses import dataclass

import samplers
from benchmarks import report, workloads
from benchmarks.cases import CASES, MEDIUM, Options, batch_of
from benchmarks.timing import Arena, Contender
from samplers.primitives import Follower, Mask
from samplers_grammars import Choice, JsonSchema

_WIZARD = {
    "name": "Hermione Jean Granger",
    "house": "Gryffindor",
    "blood_status": "Muggle-born",
    "occupation": "Minister for Magic",
    "alive": "yes, and well",
    "wand": {"wood": "vine", "core": "dragon heartstring", "length": 10.75},
}
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_CHAINS = CASES[0].text, "min_p(0.05) | temperature(1.2)"
_NAMES = 50_000


def run(options: Options) -> Iterator[str]:
    arena = Arena(MEDIUM, 30 * options.rounds, turn=1e-4)
    tokenizer, schema = workloads.tokenizer(), _schema_of(_WIZARD)
    document = tokenizer.encode(json.dumps(_WIZARD), add_special_tokens=False)
    engine = _Engine(tokenizer, schema, document)
    rows = []
    for chain in _CHAINS:
        plain = batch_of([chain] * MEDIUM.rows, options.backend)
        constrained = JsonSchema(schema) | samplers.parse(chain)
        seconds = arena.race(
            {
                "feeding": Contender(engine.advance, engine.fill),
                "masks": Contender(engine.fill, engine.advance),
                "chain": Contender(lambda plain=plain: plain.process(arena.logits)),
                "step": _step(constrained, tokenizer, document, arena, options.backend),
            }
        )
        feeding, masks, alone, step = (seconds[n] for n in ("feeding", "masks", "chain", "step"))
        ratios = (step / (feeding + masks + alone), step / (masks + alone))
        times = map(report.duration, (feeding, masks, alone, step))
        rows.append([f"`{chain}`", *times, *(report.at_most(ratio, 1.2) for ratio in ratios)])
    yield report.table(
        f"A step under a JSON Schema at {MEDIUM}",
        f"Each row stands at another of the {len(document)} tokens of a nested document, and "
        "moves on by one at every call. llguidance by itself is fed those tokens and then "
        "computes the masks on its own threads. Our step does both, and runs the chain.",
        [
            "Chain",
            "Feeding",
            "Masks",
            "The chain alone",
            "Our step",
            "Ratio to the three",
            "Without feeding",
        ],
        rows,
    )
    yield _applying(engine.masks, Arena(MEDIUM, options.rounds), options.backend)
    yield _long_choice(options.backend)


def _schema_of(value: object) -> dict:
    if not isinstance(value, dict):
        return {"type": "string" if isinstance(value, str) else "number"}
    fields = {name: _schema_of(field) for name, field in value.items()}
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


class _Engine:
    """llguidance by itself, on the same walk through the document."""

    def __init__(self, tokenizer: object, schema: dict, document: list[int]) -> None:
        known = llguidance.hf.from_tokenizer(tokenizer)
        grammar = LLMatcher.grammar_from_json_schema(schema, overrides=_SPACING)
        self._jobs = [(LLMatcher(known, grammar), row) for row in range(MEDIUM.rows)]
        self._document, self._threads, self._steps = document, LLExecutor(), 0
        self.masks = llguidance.numpy.allocate_token_bitmask(MEDIUM.rows, MEDIUM.vocab)
        for matcher, row in self._jobs:
            matcher.consume_tokens(document[: row % len(document)])

    def advance(self) -> None:
        for matcher, row in self._jobs:
            place = (row + self._steps) % len(self._document)
            is_last = place == len(self._document) - 1
            assert matcher.reset() if is_last else matcher.consume_token(self._document[place])
        self._steps += 1

    def fill(self) -> None:
        llguidance.numpy.fill_next_token_bitmask_par(self._threads, self._jobs, self.masks)


def _step(
    chain: samplers.Chain, tokenizer: object, document: list[int], arena: Arena, backend: str
) -> Contender:
    batch, places = samplers.Batch(tokenizer, backend), np.arange(MEDIUM.rows) % len(document)
    for row, place in enumerate(places):
        batch.add(row, chain, output=document[:place], seed=row)

    def advance() -> None:
        for row, place in enumerate(places):
            if place == len(document) - 1:
                batch.rewind(row, 0)
            else:
                batch.extend(row, [document[place]])
        places[:] = (places + 1) % len(document)

    return Contender(lambda: batch.process(arena.logits), advance)


class _Ready(Follower):
    """Has its mask at hand, so that only applying it is timed."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask, self.words = mask, len(mask)

    def follow(self, kept: int, tokens: list[int]) -> bool:
        return True

    @classmethod
    def fill(cls, followers: Sequence["_Ready"], masks: np.ndarray) -> dict:
        np.stack([follower.mask for follower in followers], out=masks)
        return {}


@dataclass(frozen=True, eq=False)
class _Masked(samplers.Sampler):
    mask: Any

    def lower(self, vocabulary: samplers.Vocabulary) -> list:
        return [Mask(lambda: _Ready(self.mask), end_token=0)]

    def __str__(self) -> str:
        return "masked()"


def _applying(masks: np.ndarray, arena: Arena, backend: str) -> str:
    bits = np.unpackbits(masks.view(np.uint8), axis=1, bitorder="little")
    allowed, logits = [np.flatnonzero(row).tolist() for row in bits], torch.from_numpy(arena.logits)
    batch = samplers.Batch(backend=backend)
    for row, mask in enumerate(masks):
        batch.add(row, _Masked(mask))

    def add_float_masks() -> None:
        for row, ids in zip(logits, allowed, strict=True):
            mask = torch.full_like(row, -torch.inf)
            mask[ids] = 0
            row += mask

    np.copyto(arena.logits, arena.inputs[0])
    add_float_masks()
    if not np.array_equal(arena.logits, batch.process(arena.inputs[0].copy())):
        raise SystemExit("The float masks and the packed ones give different logits.")
    seconds = arena.race(
        {"float": Contender(add_float_masks), "ours": Contender(lambda: batch.process(logits))}
    )
    return report.table(
        f"Applying those masks at {MEDIUM}",
        "Beside building a float mask in torch for each request, from a ready list of the allowed "
        "ids, and adding it. Ours is a whole `process` call with the masks at hand.",
        ["Float masks", "Packed masks", "Floor", "× faster"],
        [
            [
                *(report.duration(seconds[name]) for name in ("float", "ours", "floor")),
                report.at_least(seconds["float"] / seconds["ours"], 20),
            ]
        ],
    )


def _long_choice(backend: str) -> str:
    rows = []
    for tokenizer in workloads.tokenizer(), workloads.large_tokenizer():
        words = sorted(word for word in tokenizer.get_vocab() if word.isascii() and word.isalpha())
        dice, logits = random.Random(0), np.zeros((1, len(tokenizer)), np.float32)
        seconds = []
        for _ in range(6):  # a new list each time, so that no cache serves it
            names = [" ".join(dice.sample(words, 2)).title() for _ in range(_NAMES)]
            batch, row = samplers.Batch(tokenizer, backend), logits.copy()
            start = time.perf_counter()
            batch.add(0, Choice(names))
            batch.process(row)
            seconds.append(time.perf_counter() - start)
        later = report.at_most(statistics.median(seconds[1:]), 1)
        rows.append([f"{len(tokenizer):,}", later, report.number(seconds[0])])
    return report.table(
        f"The first mask of a choice of {_NAMES:,} names",
        "From a list of two-word names to processed logits, the median of five lists. A "
        "tokenizer's first long choice also builds its tables, and reads the tokenizer if no "
        "grammar has yet.",
        ["Tokens", "Seconds", "The tokenizer's first"],
        rows,
    )
