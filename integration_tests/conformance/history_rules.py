"""Greedy requests in which history rules decide the output, and it repeats enough for drafts."""

from integration_tests.conformance.cases import FEW
from integration_tests.conformance.checks import assert_conforms
from integration_tests.conformance.driver import Request

RULES = [
    "dry(1.5)",
    'dry(2, allowed_length=1, scope="output")',
    "no_repeat_ngram(4)",
    "frequency_penalty(0.8)",
    "repetition_penalty(1.3, window=2) | presence_penalty(1)",
    'ban(["aa", "bb", "cc", "cab"]) | frequency_penalty(0.3, scope="all")',
    'when(position(3, 9), frequency_penalty(2)) | when(ends_with(["ab"]), force("ccab"))',
    'thinking_budget(2, "bb", open=["a"], close=["cb"]) | stop_loops(min_span=14)',
]
TEXT = "abcacbabbcaaccbacabcbbaabc"
REQUESTS = [
    Request(f"{FEW} | {rule} | temperature(0)", TEXT[index:], 20)
    for index, rule in enumerate(RULES)
]


def assert_as_in_transformers(engine, model_folder):
    from integration_tests.conformance import through_transformers  # MLX's tests have no torch

    replies, theirs = engine(REQUESTS), through_transformers.load(model_folder)(REQUESTS)
    assert [reply.tokens for reply in replies] == [reply.tokens for reply in theirs]
    for request, reply in zip(REQUESTS, replies, strict=True):
        assert_conforms(request, reply)
