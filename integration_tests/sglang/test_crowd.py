"""A hundred requests at once: different chains, no chain, bad chains and cancelled streams."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from integration_tests.conformance import cases, history_rules, hostile_crowd, tokens
from integration_tests.conformance.checks import assert_conforms
from integration_tests.conformance.driver import Request
from integration_tests.sglang.client import asking

PLAIN = [Request("", text, 6) for text in ("One", "Two, and longer", "Three", cases.LOOP)]
BAD = ["min_p(-1)", "nonesuch()", "top_k(", f"ban([[{tokens.SIZE}]])"]
CANCELLED = ["dry(1) | top_p(0.9)", "mirostat()", 'regex("[a-z]*") | xtc(0.5)']


def test_a_hundred_requests_at_once(server):
    def as_alone(ask, alone):
        assert ask() == alone

    def sampled(request):
        assert_conforms(request, server.reply(request, **asking(request.chain)))

    def refused(text):
        assert server.post(Request(""), **asking(text)).status_code == 400

    def cancelled(chain):
        endless = Request("", max_tokens=900)
        body = server.body(endless, {"stream": True}, **asking(chain), ignore_eos=True)
        with server.http.stream("POST", "/generate", json=body) as response:
            assert '"finish_reason":null' in next(response.iter_lines()).replace(" ", "")

    asks = [partial(server.output, r, **asking(r.chain)) for r in history_rules.REQUESTS]
    asks += [partial(server.output, request, temperature=0) for request in PLAIN]
    jobs = [partial(as_alone, ask, ask()) for ask in asks] * 4
    sampling = cases.CUTS_AND_MAPS + cases.HISTORY + cases.SEEDED + cases.LISTED
    jobs += [partial(sampled, request) for request in sampling]
    jobs += [partial(refused, text) for text in BAD] * 3
    jobs += [partial(cancelled, CANCELLED[n % 3]) for n in range(100 - len(jobs))]
    random.Random(0).shuffle(jobs)
    start = threading.Barrier(100)

    def run(job):
        start.wait()
        job()

    with ThreadPoolExecutor(100) as pool:
        list(pool.map(run, jobs))

    assert server.is_up()
    assert server.requests_held() == 0


def test_a_hostile_crowd(server):
    def refusal_of(chain):
        response = server.post(Request(""), **asking(chain))
        assert response.status_code == 400
        return response.text

    hostile_crowd.assert_harmless(
        lambda request: server.output(request, **asking(request.chain)),
        refusal_of,
        server.process_id,
    )
