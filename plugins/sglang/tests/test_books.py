"""The adapter's book-keeping, for the orders of events that a real server on a CPU seldom makes."""

import array
import gc
import random
from types import SimpleNamespace

import pytest
import torch

import device_watch
import samplers
from samplers_sglang.books import RequestTable
from samplers_sglang.marks import END_TOKENS, IS_DRAWN, MARK

COUNTS = 'frequency_penalty(1, scope="all")'  # a row of zeros becomes minus each token's count


class Req:
    """As much of SGLang's as the adapter reads."""

    rid, filler_seed, require_reasoning, input_embeds, has_finished = "r", 7, False, None, False

    def __init__(self, chain, prompt=(0, 1), is_drawn=False):
        custom_params = {MARK: chain, END_TOKENS: [0], IS_DRAWN: is_drawn}
        self.sampling_params = SimpleNamespace(custom_params=custom_params, sampling_seed=None)
        self.origin_input_ids_unpadded, self.output_ids = array.array("q", prompt), array.array("q")

    def finished(self):
        return self.has_finished


@pytest.mark.parametrize("seed", range(5))
def test_each_row_sees_its_output_its_pending_tokens_and_its_drafts(seed):
    rng, table = random.Random(seed), RequestTable(None, None)
    reqs = [Req(COUNTS) for _ in range(3)]
    entries, pending = {req: table.open(req) for req in reqs}, {req: [] for req in reqs}

    def some(most):
        return rng.choices(range(5), k=rng.randint(0, most))

    for _ in range(200):
        rows = []
        for req in rng.sample(reqs, rng.randint(1, 3)):
            event = rng.choice(["step"] * 5 + ["again", "retracted", "emptied"])
            if event == "step":
                req.output_ids.extend(pending[req] + some(1))
            elif event == "emptied":
                del req.output_ids[:]
            if event != "again":
                pending[req] = some(2) if event == "step" else []
            rows += [(req, pending[req] + some(3 * bool(n))) for n in range(rng.choice([1, 1, 4]))]
        result = table.step(
            torch.zeros(len(rows), 5), [entries[req] for req, _ in rows], [t for _, t in rows]
        )
        seen = [[0, 1, *req.output_ids, *tail] for req, tail in rows]
        assert result.tolist() == [[-tokens.count(n) for n in range(5)] for tokens in seen]


def test_memory_follows_pending_tokens():
    table, req, batch = RequestTable(None, None), Req("mirostat(2, 0.9)"), samplers.Batch()
    entry, pending = table.open(req), []
    batch.add(0, "mirostat(2, 0.9)", seed=req.filler_seed)
    for row in torch.randn(30, 1, 50, generator=torch.Generator().manual_seed(0)):
        expected = batch.sample(row.clone()).tolist()
        assert table.step(row, [entry], [pending]).argmax(1).tolist() == expected
        batch.extend(0, expected)
        req.output_ids.extend(pending)
        pending = expected


def test_a_dead_row_costs_a_seeded_neighbour_nothing():
    table, reqs = RequestTable(None, None), [Req("min_p(0.05)", is_drawn=n == 0) for n in range(2)]
    reqs[0].sampling_params.sampling_seed = 7
    entries, logits = list(map(table.open, reqs)), torch.zeros(2, 50)
    logits[1] = -torch.inf
    batch = samplers.Batch()
    batch.add(0, "min_p(0.05)", seed=7)
    expected = batch.sample(torch.zeros(1, 50)).item()
    assert table.step(logits, entries, [(), ()]).isfinite().nonzero().tolist() == [[0, expected]]


def test_a_request_is_closed_when_it_has_finished_or_been_collected():
    table, reqs = RequestTable(None, None), [Req(COUNTS) for _ in range(3)]
    entries = list(map(table.open, reqs))

    def are_open():
        return [row[0] < 0 for row in table.step(torch.zeros(3, 5), entries, [()] * 3).tolist()]

    del reqs[0]
    gc.collect()
    table.close_collected()
    reqs[0].has_finished = True
    assert are_open() == [False, True, True]
    table.close_finished()
    assert are_open() == [False, False, True]


def test_a_step_on_a_device_does_not_wait():
    table, reqs = (
        RequestTable(None, None),
        [Req(f"{COUNTS} | temperature({t})", is_drawn=t == 0) for t in (0, 2)],
    )
    entries = list(map(table.open, reqs))
    for token in range(3):
        watch = device_watch.watched(table.step, device_watch.meta(2, 50), entries, [[token]] * 2)
        assert watch.result.shape == (2, 50)
