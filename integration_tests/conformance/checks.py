"""Holds an engine's reply against the oracle, which is given the model's raw logits."""

import dataclasses

import numpy as np

import oracle
import samplers

from . import languages, model, tokens
from .driver import Reply

ROUNDING = 1e-4  # by which an engine's float32 logits may differ from `model.logits`
TOLERANCE = 5e-3  # on a log-probability, after a chain has magnified that


def steps(request, output):
    """For each token of the output: the oracle's request at that point, and the raw logits.

    A grammar acts first, so it is taken out of the chain and applied to those logits.
    """
    grammar, chain = languages.split(samplers.parse(request.chain))
    state = oracle.Request(chain, request.prompt, [], request.seed or 0, tokens.ForOracle())
    rows = model.logits(request.prompt + output)[len(request.prompt) - 1 : -1]
    has_memory = any(name in oracle.ODDS for name, _, _ in oracle.steps(state))
    for raw, token in zip(rows, output, strict=True):
        raw = languages.masked(grammar, state.output, raw)
        yield state, raw
        if len(state.output) + 1 == len(output):
            return
        number = oracle.next_number(state, raw, token) if has_memory else None
        state = dataclasses.replace(state, output=[*state.output, token], number=number)


def expected(state, raw):
    return oracle.log_softmax(oracle.run(state, raw))


def by_the_oracle(request):
    """The reply of a faultless engine."""
    output, rows = [], []
    while len(output) < request.max_tokens and tokens.END not in output:
        *_, (state, raw) = steps(request, [*output, tokens.PAD])
        rows.append(expected(state, raw))
        output.append(oracle.draw(state, rows[-1]))
    return Reply(output, np.array(rows))


def assert_conforms(request, reply):
    """Every token is one that the chain keeps, and was drawn with the chain's probabilities."""
    assert tokens.END not in reply.tokens[:-1]
    assert len(reply.tokens) == request.max_tokens or reply.tokens[-1:] == [tokens.END]
    for step, (state, raw) in enumerate(steps(request, reply.tokens)):
        token, where = reply.tokens[step], f"step {step} of {request}, output {reply.tokens}"
        assert raw[token] > -np.inf, f"the grammar forbids token {token} at {where}"
        rows = [row for row in _within_rounding(state, raw) if row[token] > -np.inf]
        assert rows, f"the chain drops token {token} at {where}"
        if request.seed is None and reply.logprobs is not None and not oracle.greedy(state):
            seen = reply.logprobs[step]
            if not any(np.allclose(seen, row, rtol=1e-4, atol=TOLERANCE) for row in rows):
                np.testing.assert_allclose(seen, rows[0], 1e-4, TOLERANCE, err_msg=where)


def _within_rounding(state, raw):
    """A token that lies on a cut may fall on either side, so nearby logits are tried as well."""
    noise = np.random.RandomState(0).uniform(-ROUNDING, ROUNDING, (12, len(raw)))
    readings = languages.readings(raw)
    return [expected(state, row) for x in readings for row in (x, *(x + noise), *(x - noise))]
