"""The hooks force no evaluation.

While `mx.compile` traces a function, its arguments have no values, and MLX raises on any attempt to
evaluate what depends on them: by `mx.eval`, `item`, `tolist`, NumPy or `if`.
"""

import pytest

from integration_tests.mlx.engine import mx

# isort: split
from integration_tests.conformance import cases, tokens
from integration_tests.conformance.languages import REGEX
from samplers import parse
from samplers_mlx import generate_kwargs, insert_kwargs, make_sampler

LAZY = [case for case in cases.CASES if not parse(case.chain).has_grammar]


def trace(process, draw, prompt_length=8):
    """Builds three steps as the engine does, each on the last one's token."""

    def steps(history, logits):
        for _ in range(3):
            row = process(history, logits) if len(history) else logits
            history = mx.concatenate([history, draw(row - mx.logsumexp(row, keepdims=True))])
        return history

    arguments = mx.arange(prompt_length), mx.zeros((1, tokens.SIZE), mx.bfloat16)
    assert mx.compile(steps)(*arguments).shape == (prompt_length + 3,)


def hooks(chain, tokenizer, **options):
    kwargs = generate_kwargs(chain, tokenizer, **options)
    return *kwargs["logits_processors"], kwargs["sampler"]


@pytest.mark.parametrize("case", LAZY, ids=cases.name)
def test_generate_kwargs(tokenizer, case):
    trace(*hooks(case.chain, tokenizer))


@pytest.mark.parametrize("prompt_length", [0, 1])
def test_with_a_given_prompt(tokenizer, prompt_length):
    trace(*hooks("dry(0.8) | mirostat(3)", tokenizer, prompt=[40, 41]), prompt_length)


def test_insert_kwargs(tokenizer):
    kwargs = insert_kwargs(["dry(0.8) | top_p(0.9)"], tokenizer)
    trace(*kwargs["logits_processors"][0], *kwargs["samplers"])


def test_make_sampler():
    trace(lambda _, logits: logits, make_sampler("top_k(40) | top_p(0.9) | xtc(0.5)"))


def test_the_trace_notices_that_a_grammar_reads_tokens(tokenizer):
    with pytest.raises(ValueError, match="eval"):
        trace(*hooks(REGEX, tokenizer))
