"""Requests that come, go and move: `extend_all`, draws without a write, and the caches."""

import gc
import random
import tracemalloc
import weakref

import numpy as np
import pytest
from pydantic.dataclasses import dataclass

import oracle
import random_inputs
import samplers
import toy_tokenizer
from random_inputs import Dice
from runners import read
from samplers import Batch, NoLiveTokenError, SamplerError, limits, toolkit
from samplers.batch import compiling
from samplers.batch.blocks import Blocks
from samplers.chain import parser
from samplers.chain.cache import BoundedCache
from samplers.chain.parser import size_of

COUNT = "frequency_penalty(1)"  # on zeros, a row shows how often each token is in the output


def counted(runner, batch, keys):
    return (-read(batch.process(runner.logits(np.zeros((len(keys), 3))), keys))).tolist()


def test_extend_all_gives_each_key_its_token(runner):
    batch = runner.batch(COUNT, COUNT, COUNT)
    batch.extend_all([0, 1, 2])
    batch.extend_all(runner.integers([2, 2]), [2, 0])
    batch.extend_all([], [])
    assert counted(runner, batch, [0, 1, 2]) == [[1, 0, 1], [0, 1, 0], [0, 0, 2]]


def test_extend_all_outgrows_a_requests_room(runner):
    batch = runner.batch(COUNT, COUNT, prompt=[2] * 200)
    for step in range(1200):
        batch.extend_all([step % 2, 2])
    assert counted(runner, batch, [0, 1]) == [[600, 600, 0], [0, 0, 1200]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1],), "1 entries for 2 requests"),
        (([1, 1], [0, 0]), "given twice"),
        (([1, 1], [0, 5]), "No request has the key 5"),
        (([1, 1], [0, []]), "No request has the key"),
        (([[1], [1]],), "tokens must be a flat"),
    ],
)
def test_a_refused_extend_all_changes_nothing(arguments, message):
    batch = Batch()
    for key in 0, 1:
        batch.add(key, COUNT)
    with pytest.raises(SamplerError, match=message):
        batch.extend_all(*arguments)
    assert not batch.process(np.zeros((2, 3), np.float32)).any()


@pytest.mark.parametrize("size", [7, 1280, 110_000])
def test_a_draw_without_a_write_gives_the_same_tokens(typed_runner, tokenizer, size):
    dice, count = Dice(f"no write {size}"), typed_runner.sized(60 if size < 9999 else 8, 2)
    size = typed_runner.sized(size, min(size, 4200))
    requests, rows = zip(
        *(random_inputs.case(dice, size, tokenizer) for _ in range(count)), strict=True
    )
    batch = typed_runner.batch_of(requests)
    expected = batch.draw(batch.process(typed_runner.logits(rows))).tolist()
    assert batch.sample(typed_runner.logits(rows), write=False).tolist() == expected
    assert batch.sample(typed_runner.logits(rows)).tolist() == expected


def test_sample_writes_what_process_would(typed_runner):
    logits = typed_runner.logits([[1, 3, 2]])
    typed_runner.batch("top_k(2) | temperature(0.5)").sample(logits)
    assert logits.tolist() == ([[1, 3, 2]] if typed_runner.library == "mlx" else [[-np.inf, 6, 4]])


def test_a_dead_row_leaves_the_other_rows_their_tokens():
    batch, logits = Batch(), np.float32([[0, 0, 0], [-np.inf] * 3])
    for key in 0, 1:
        batch.add(key, "top_k(3)", seed=4)
    with pytest.raises(NoLiveTokenError, match="Row 1") as raised:
        batch.sample(logits, write=False)
    assert raised.value.tokens.tolist() == [oracle.race(np.zeros(3), 4, 0).argmax(), -1]


def test_a_reused_slot_keeps_nothing_of_its_last_request(runner):
    """Each chain takes another way through a step."""
    chains = ["tail_free(0.5)", "top_k(1)", "mirostat(0)", "log_logits() | ban([[0]])", None]
    row, batch = np.log([0.5, 0.3, 0.1, 0.06, 0.04]), runner.batch()
    for chain in random.Random(0).choices(chains, k=runner.sized(30, 10)):
        batch.add("only", chain, seed=1)
        acting = samplers.parse(chain and chain.removeprefix("log_logits() |"))
        expected = oracle.run(oracle.Request(acting, seed=1), row) > -np.inf
        assert (
            read(batch.process(runner.logits([row])))[0] > -np.inf
        ).tolist() == expected.tolist()
        batch.remove("only")


def test_blocks_never_overlap_and_are_reused():
    dice, blocks, held = random.Random(0), Blocks(), []
    for _ in range(5000):
        if len(held) > dice.randint(0, 40):
            blocks.give_back(*held.pop(dice.randrange(len(held))))
        size = 2 ** dice.randint(0, 6)
        held.append((blocks.take(size, lambda _: None), size))
        places = [place for start, size in held for place in range(start, start + size)]
        assert len(places) == len(set(places))
        assert max(places) < blocks.size <= 4096
    for block in held:
        blocks.give_back(*block)
    whole = blocks.size
    assert (blocks.take(whole, None), blocks.size) == (0, whole)


# The caches


@dataclass(frozen=True)
class Counting(samplers.Sampler):
    lowerings = []  # noqa: RUF012
    text: str

    def lower(self, vocabulary):
        self.lowerings.append(self.text)
        return [samplers.primitives.Ban(vocabulary.encode([self.text]))]


def test_a_chain_is_lowered_once_for_each_tokenizer_and_refused_once():
    chain, first, second = samplers.Chain(Counting("ab")), *(toy_tokenizer.build() for _ in "12")
    Counting.lowerings.clear()
    for _ in range(3):
        Batch(first).add(0, chain)
        toolkit.compile(chain, second)
        with pytest.raises(SamplerError, match="needs a tokenizer"):
            toolkit.compile(chain)
    assert len(Counting.lowerings) == 3


def test_a_token_that_is_added_outdates_what_was_compiled_and_refused():
    tokenizer, new = toy_tokenizer.build(), len(toy_tokenizer.TOKENS)
    assert (
        toolkit.compile("xtc(1, protect=['new'])", tokenizer).program.steps[0].protected.size == 0
    )
    with pytest.raises(SamplerError, match="must be below"):
        toolkit.compile(f"ban([[{new}]])", tokenizer)
    tokenizer.add_tokens(["news"])
    assert [*toolkit.compile("xtc(1, protect=['new'])", tokenizer).program.steps[0].protected] == [
        new
    ]
    assert toolkit.compile(f"ban([[{new}]])", tokenizer).needs.acts


def test_no_cache_keeps_a_tokenizer_alive():
    tokenizer = toy_tokenizer.build()
    Batch(tokenizer).add(0, "dry(0.8) | log_logits()")
    Batch(tokenizer).add(0, "dry(0.8)")
    held = weakref.ref(tokenizer)
    del tokenizer
    gc.collect()
    assert held() is None


def test_the_cache_drops_what_was_used_longest_ago():
    cache = BoundedCache(30_000)
    for key in "abc":
        cache.put(key, key, 9_000)
    cache.get("a")
    cache.put("d", "d", 9_000)
    cache.put("e", "too large", 30_000)
    assert list(map(cache.get, "abcde")) == ["a", None, "c", "d", None]


def traced_bytes(make):
    gc.collect()
    tracemalloc.start()
    try:
        kept = make()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], kept
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "text",
    [
        f"ban({[[n % 10] for n in range(2000)]})",
        f"ban({[[300 + n] for n in range(2000)]})",
        f"logit_bias({dict.fromkeys(range(2000), 1)})",
        " | ".join(["top_k(1)"] * 64),
    ],
    ids=["short phrases", "phrases", "biases", "samplers"],
)
def test_a_parsed_chain_takes_no_more_than_its_estimate(text):
    samplers.parse(text)
    size, chain = traced_bytes(lambda: samplers.parse(text + " "))
    assert size <= size_of(chain)


def test_the_caches_stay_within_their_bounds(monkeypatch):
    """Without a bound, these chains would hold several times as much."""
    monkeypatch.setattr(limits, "CACHE_BYTES", 2**20)
    monkeypatch.setattr(parser, "_parsed", BoundedCache(limits.CACHE_BYTES))
    monkeypatch.setattr(compiling, "_without_tokenizer", compiling._Caches())
    batch, logits = Batch(), np.zeros((1, 8), np.float32)

    def serve():
        for number in range(30):
            batch.add(0, f"logit_bias({dict.fromkeys(range(number, number + 1000), 1)})")
            batch.process(logits)
            batch.remove(0)

    samplers.apply(logits, "top_k(1)")  # loads the kernels
    assert 2**17 < traced_bytes(serve)[0] < 2 * limits.CACHE_BYTES
