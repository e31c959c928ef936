"""A crowd of failing grammars, costly chains and huge lists, for a server with a tiny model."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from . import cases, tokens
from .driver import Request

# After "b" it turns so ambiguous that llguidance gives up. The same text serves good requests.
TWO_WAYS = json.dumps('start: "x" /[0-9]{9}/ | "b" s "!"\ns: s s s | s s | "a"')
GOOD = [
    Request(f'grammar({TWO_WAYS}) | logit_bias({{"x": 99}}) | temperature(0)', "One", 12),
    Request(r'regex("(\\w{1,20}\\s?){1,30}") | min_length(12) | temperature(0)', "Two", 12),
    Request(f"{cases.FEW} | dry(3) | temperature(0)", "abcacbabca", 12),
    Request("repetition_penalty(3) | temperature(0)", "Three", 12),
]
FAILING = Request(
    f'grammar({TWO_WAYS}) | logit_bias({{"b": 99, "a": 99}}) | temperature(0)', "Four", 200
)
COSTLY = [
    " | ".join(["temperature(1000)", *["tail_free(0.9999999, min_keep=150000)"] * 63]),
    " | ".join(["no_repeat_ngram(64)"] * 64),
    " | ".join(["dry(0.8, 1.01)"] * 64),
    f"dry(0.8, breakers={json.dumps([' ' * 60 + str(n) for n in range(256)])})",
]
MOST_GROWTH = 100 * 2**20  # bytes. Each round's huge lists alone are 30 MB, as JSON


def assert_harmless(output_of, refusal_of, process_id):
    """`output_of(request)` gives tokens, and `refusal_of(chain)` the text of an HTTP 400."""

    def as_alone(request, alone):
        assert output_of(request) == alone

    def ended_early():
        output = output_of(FAILING)
        assert tokens.decode(output[:3]) == "baa"
        assert len(output) < FAILING.max_tokens

    def refused(chain, reason):
        assert reason in refusal_of(chain)

    alone = [output_of(request) for request in GOOD]
    assert [len(output) >= 10 for output in alone] == [True] * len(GOOD)
    memory = []
    for turn in range(5):
        huge = [f"ban({[[n]] * 1_200_000})".replace("[[", f"[[{turn}, ", 1) for n in range(5)]
        new = [Request(f'regex("[a-z]{{{90 * turn + n + 1}}}")', max_tokens=4) for n in range(4)]
        jobs = [partial(as_alone, *pair) for pair in zip(GOOD, alone, strict=True)] * 2
        jobs += [ended_early, ended_early, *(partial(output_of, request) for request in new)]
        jobs += [partial(refused, chain, "max_cost") for chain in COSTLY]
        jobs += [partial(refused, chain, "at most") for chain in huge]
        random.Random(turn).shuffle(jobs)
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(lambda job: job(), jobs))
        server = psutil.Process(process_id)
        memory.append(sum(p.memory_info().rss for p in [server, *server.children(recursive=True)]))
    print("Resident MiB after each round:", [size >> 20 for size in memory])
    assert memory[-1] - memory[1] < MOST_GROWTH
