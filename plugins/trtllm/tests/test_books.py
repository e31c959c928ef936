"""Requests come and go unannounced, and one that goes wrong harms no other."""

import gc
import tracemalloc

import pytest
import torch
from pydantic.dataclasses import dataclass

import samplers
import toy_tokenizer
from samplers import SamplerError
from samplers_trtllm import BatchedPostProcessor, books, logits_post_processor_map, streams

VOCAB, END = 8, 7
COUNTS = "frequency_penalty(1)"  # a row then shows exactly what was taken for the output


def call(callback, req_id, tokens):
    logits = torch.zeros(1, 1, VOCAB)
    callback(req_id, logits, [tokens], None)
    return [-int(logit) for logit in logits.flatten()]


@pytest.fixture
def counts():
    return logits_post_processor_map({"counts": COUNTS}, None)["counts"]


@pytest.mark.parametrize("bound", ["MOST_REQUESTS", "MOST_TOKENS", "MOST_IDLE"])
def test_a_request_that_comes_back_after_eviction_is_right(counts, monkeypatch, bound):
    monkeypatch.setattr(books, bound, 3)
    added, add = [], books.Batch.add
    monkeypatch.setattr(
        books.Batch, "add", lambda s, key, *a, **k: added.append(key) or add(s, key, *a, **k)
    )
    assert call(counts, 1, [0, 0, 1]) == [0] * VOCAB
    for other in range(2, 9):
        call(counts, other, [5])
    assert call(counts, 1, [0, 0, 1, 1, 2, 2]) == [0, 1, 2, 0, 0, 0, 0, 0]
    assert added.count((1, 0)) == 2


def test_a_request_goes_on_when_the_stream_changes(counts, monkeypatch):
    call(counts, 1, [0])
    monkeypatch.setattr(streams, "place_of", lambda device: "another")
    assert call(counts, 1, [0, 3]) == [0, 0, 0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("prompt", [[4], [4, 4, 2], [4, 4, 2, 2, 2], [0, 1]], ids=str)
def test_an_id_that_a_new_executor_uses_again_starts_afresh(counts, prompt):
    for tokens in [0, 1], [0, 1, 2]:
        call(counts, 1, tokens)
    assert call(counts, 1, prompt) == [0] * VOCAB
    assert call(counts, 1, [*prompt, 3]) == [0, 0, 0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("chain", "draw"), [("xtc(0.5, 0.1)", False), ("top_k(3)", True), ("top_k(3)", False)]
)
def test_chance_follows_the_position_though_the_chain_reads_no_token(chain, draw):
    callback = logits_post_processor_map({"a": chain}, None, draw=draw, seed=5)["a"]
    batch, row = samplers.Batch(), torch.arange(float(VOCAB))[None]
    batch.add(0, chain, prompt=[1], seed=5 + 2)
    for length in range(1, 20):
        logits, expected = row[None].clone(), batch.process(row.clone())
        callback(2, logits, [[1] * length], None)
        kept = batch.draw(expected) if draw else expected[0].isfinite().nonzero()[:, 0]
        assert logits.flatten().isfinite().nonzero()[:, 0].tolist() == kept.tolist()
        batch.extend(0, [1])


def test_an_array_function_is_told_the_position_though_it_reads_no_token():
    @dataclass(frozen=True)
    class AddsPosition(samplers.Sampler):
        def lower(self, vocabulary):
            return [samplers.primitives.Call(lambda xp, x, history: x + history.position)]

    callback = logits_post_processor_map({"a": AddsPosition()}, None, draw=False)["a"]
    for position in range(3):
        logits = torch.zeros(1, 1, VOCAB)
        callback(2, logits, [[1] * (1 + position)], None)
        assert logits.flatten().tolist() == [position] * VOCAB


def test_memory_is_flat_over_100_000_requests():
    chains, size = {}, 100
    callback = BatchedPostProcessor(chains, None)
    logits = [torch.zeros(1, 1, VOCAB) for _ in range(size)]
    chain = samplers.parse("presence_penalty(1) | mirostat()")

    def serve(first, last):
        for start in range(first, last, size):
            ids, client = range(start, start + size), start
            chains[client] = chain
            for tensor in logits:
                tensor.zero_()
            callback(ids, logits, [[[1, 2, 3]]] * size, None, [client] * size)
            del chains[client]
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    serve(0, 70_000)
    tracemalloc.start()  # it is slow, and so sees only enough requests to replace all that is held
    try:
        early, late = serve(70_000, 85_000), serve(85_000, 100_000)
    finally:
        tracemalloc.stop()
    assert late - early < 100_000  # 7 bytes a request
    batch = callback._runner._table.batch
    assert len(batch) == books.MOST_REQUESTS
    assert len(batch._stepper._workspace.draw_state._positions) < 4 * books.MOST_REQUESTS


def test_one_bad_request_ends_alone():
    chains = {1: "temperature(0)"}
    callback = BatchedPostProcessor(chains, None, end_tokens=END)
    chains[2] = "min_p(2)"
    logits = [torch.arange(float(VOCAB)).neg().view(1, 1, -1) for _ in range(6)]
    logits[1].fill_(-torch.inf)
    token_ids = [[[1]], [[1]], [["a"]], [[1]], [[1]], []]
    with pytest.warns(RuntimeWarning) as caught:
        callback(range(6), logits, token_ids, None, [1, 1, 1, 2, 3, 1])
    live = [row.flatten().isfinite().nonzero().flatten().tolist() for row in logits]
    assert live == [[0], [END], [END], [END], list(range(VOCAB)), [END]]
    assert "chain is refused: min_p: p must be" in str(caught[0].message)


def test_a_request_keeps_its_chain_when_its_clients_changes():
    chains = {1: "top_k(1)"}
    callback = BatchedPostProcessor(chains, None, draw=False)

    def kept(*req_ids):
        logits = [torch.arange(float(VOCAB)).view(1, 1, -1) for _ in req_ids]
        callback(req_ids, logits, [[[1]]] * len(req_ids), None, [1] * len(req_ids))
        return [int(row.isfinite().sum()) for row in logits]

    assert kept(7) == [1]
    chains[1] = {"top_k": 3}
    assert kept(7, 8) == [1, 3]
    del chains[1]
    assert kept(7, 8, 9) == [1, 3, VOCAB]


def test_the_engines_padding_is_never_drawn():
    size = len(toy_tokenizer.TOKENS)
    logits = torch.cat([-torch.arange(30.0, 30 + size), torch.zeros(3)]).view(1, 1, -1)
    callback = logits_post_processor_map({"a": "top_k(1)"}, toy_tokenizer.build())["a"]
    callback(1, logits, [[1]], None)
    assert logits.flatten().isfinite().nonzero().tolist() == [[0]]


@pytest.mark.parametrize("neighbour", ["top_k(1)", ""])
def test_on_a_device_a_dead_row_ends_its_request(monkeypatch, neighbour):
    monkeypatch.setattr("samplers.batch.batch._check_drawn", lambda xp, tokens: None)
    logits = [torch.full((1, 1, VOCAB), -torch.inf), torch.zeros(1, 1, VOCAB)]
    callback = BatchedPostProcessor({1: "top_k(1)", 2: neighbour}, None, end_tokens=3)
    callback([1, 2], logits, [[[1]]] * 2, None, [1, 2])
    assert logits[0].flatten().isfinite().nonzero().tolist() == [[3]]


@pytest.mark.parametrize(
    ("chains", "options", "message"),
    [
        ("min_p(0.1)", {}, "must map names to chains"),
        ({"batched": ""}, {}, "reserves the name"),
        ({"dynamic1": ""}, {}, "reserves the name"),
        ({"a": "min_p(2)"}, {}, "The chain 'a': min_p: p must be"),
        ({"a": "dry(1)"}, {}, "needs a tokenizer"),
        ({"a": ""}, {"draw": "yes"}, "draw must be"),
        ({"a": ""}, {"seed": 0.5}, "seed must be"),
    ],
)
def test_a_bad_map_is_refused_when_it_is_built(chains, options, message):
    with pytest.raises(SamplerError, match=message):
        logits_post_processor_map(chains, None, **options)


def test_a_token_that_cannot_be_stored_ends_its_request_alone():
    callback = BatchedPostProcessor(COUNTS, None, end_tokens=[END])

    def step(token_ids):
        logits = [torch.zeros(1, 1, VOCAB) for _ in token_ids]
        callback(list(token_ids), logits, [[tokens] for tokens in token_ids.values()], None)
        return [row.flatten().tolist() for row in logits]

    step({1: [1], 2: [1]})
    with pytest.warns(Warning, match="being ended"):
        assert step({1: [1, 2], 2: [1, 2**70]})[0] == [0, 0, -1, 0, 0, 0, 0, 0]
    assert step({3: [1]}) == [[0] * VOCAB]


@pytest.mark.filterwarnings("ignore:Under beam search")
def test_beams_that_swap_places_and_end_alike_are_told_apart(counts):
    ending = [5] * 9
    for beams in [[0], [0]], [[0, 1, *ending], [0, 2, *ending]], [[0, 2, *ending], [0, 1, *ending]]:
        counts(1, logits := torch.zeros(2, 1, VOCAB), beams, None)
    assert logits[:, 0, 1:3].tolist() == [[0, -1], [-1, 0]]


def test_pure_chains_that_take_turns_stay_apart():
    callbacks = logits_post_processor_map({"2": "top_k(2)", "3": "top_k(3)"}, None, draw=False)
    for req_id, name in enumerate("2332"):
        callbacks[name](req_id, logits := torch.arange(8.0).view(1, 1, -1), [[1]], None)
        assert logits.isfinite().sum() == int(name)
