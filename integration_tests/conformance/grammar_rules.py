"""Requests with grammars that every configuration of the server must get right."""

from integration_tests.conformance import tokens
from integration_tests.conformance.cases import LOOP
from integration_tests.conformance.checks import assert_conforms
from integration_tests.conformance.driver import Request
from integration_tests.conformance.history_rules import TEXT

# They repeat enough for drafts, and each forbids some of the drafts that it gets.
RULES = [
    'regex("(abc[0-9]){4}")',
    'regex("[abc]{6}-[abc]{9}") | frequency_penalty(0.8)',
    r'grammar("start: item item item item\nitem: \"ab\" /[a-c]/ \"cb\"")',
    """json_schema('{"type": "array", "items": {"enum": ["ab", "cb"]}, "minItems": 3}')""",
    'logit_bias({"c": 20}) | regex("(ab){6}[0-9]+", after="cc")',
]
GREEDY = [Request(f"{rule} | temperature(0)", TEXT[index:], 20) for index, rule in enumerate(RULES)]
# No text can finish `rest`, which llguidance notices only when it gets there.
DEAD_END = r'grammar("start: /[ab]/ /[cd]/ rest\nrest: rest \"c\"")'
WARNING = "because its grammar failed: llguidance"


def assert_as_in_transformers(engine, model_folder):
    from integration_tests.conformance import through_transformers  # MLX's tests have no torch

    replies, theirs = engine(GREEDY), through_transformers.load(model_folder)(GREEDY)
    assert [reply.tokens for reply in replies] == [reply.tokens for reply in theirs]


def assert_a_failure_ends_one_request(server):
    """Twice, since the log must tell of each."""
    faulty, good = Request(DEAD_END, max_tokens=20), Request("dry(1) | top_k(9)", LOOP, 6)
    before = server.log.read_text().count(WARNING)
    *ended, other = server.engine([faulty, faulty, good])
    assert [(len(reply.tokens), reply.tokens[-1]) for reply in ended] == [(3, tokens.END)] * 2
    assert_conforms(good, other)
    assert server.log.read_text().count(WARNING) >= before + 2
