"""A hundred requests at once: different chains, no chain, bad chains and cancelled streams."""

import functools
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from integration_tests.conformance import cases, hostile_crowd, tokens
from integration_tests.conformance.checks import assert_conforms
from integration_tests.conformance.driver import Request
from integration_tests.vllm.client import xargs
from integration_tests.vllm.serving import SLOTS

GREEDY = [
    Request(f"{cases.FEW} | {rule} | temperature(0)", text, 6)
    for rule in ("dry(3)", "no_repeat_ngram(2)", "frequency_penalty(2)", "repetition_penalty(3)")
    for text in ("abcacbabca", "cab")
]
PLAIN = [Request("", text, 6) for text in ("One", "Two, and longer", "Three", cases.LOOP)]
BAD = ["min_p(-1)", "nonesuch()", "top_k(", f"ban([[{tokens.SIZE}]])"]


def test_a_hundred_requests_at_once(server):
    def greedy(request, **fields):
        return server.complete(request, samplers=request.chain, **fields).choices[0].token_ids

    def as_alone(ask, alone):
        assert ask() == alone

    def sampled(request):
        assert_conforms(request, server.reply(request, vllm_xargs=xargs(request)))

    def refused(text, stream):
        with pytest.raises(openai.BadRequestError):
            server.complete(Request(""), stream, samplers=text)

    def cancelled(chain):
        with server.complete(
            Request("", max_tokens=900), True, samplers=chain, ignore_eos=True
        ) as s:
            assert next(s).choices[0].finish_reason is None

    partial = functools.partial
    asks = [partial(greedy, r) for r in GREEDY] + [partial(greedy, r, temperature=0) for r in PLAIN]
    jobs = [partial(as_alone, ask, ask()) for ask in asks] * 4
    jobs += [partial(sampled, request) for request in cases.HISTORY + cases.SEEDED + cases.LISTED]
    jobs += [partial(refused, *bad) for bad in itertools.product(BAD, [False, True])] * 2
    chains = itertools.cycle(["dry(1) | top_p(0.9)", "mirostat()", "top_k(2) | xtc(0.5)"])
    jobs += [partial(cancelled, next(chains)) for _ in range(100 - len(jobs))]
    random.Random(0).shuffle(jobs)
    start = threading.Barrier(100)

    def run(job):
        start.wait()
        job()

    with ThreadPoolExecutor(100) as pool:
        list(pool.map(run, jobs))

    assert server.is_up()
    assert 0 < server.requests_held() <= SLOTS


def test_a_hostile_crowd(server):
    def output_of(request):
        return server.complete(request, samplers=request.chain).choices[0].token_ids

    def refusal_of(chain):
        body = {"model": server.model, "prompt": "a", "samplers": chain}
        response = server.http.post("/v1/completions", json=body)
        assert response.status_code == 400
        return response.text

    hostile_crowd.assert_harmless(output_of, refusal_of, server.process_id)
