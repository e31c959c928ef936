"""`make_sampler`, the sampler hook alone."""

import numpy as np
import pytest

from integration_tests.mlx.engine import mx, stream

# isort: split
from samplers import SamplerError
from samplers_mlx import generate_kwargs, make_sampler

PROMPT = [40, 41, 42]


def test_it_draws_what_generate_kwargs_draws(model, tokenizer):
    chain = "top_k(20) | xtc(0.5, 0.05) | temperature(2)"
    kwargs = generate_kwargs(chain, tokenizer, seed=3)
    alone = stream(model, tokenizer, PROMPT, sampler=make_sampler(chain, seed=3), max_tokens=12)
    assert alone == stream(model, tokenizer, PROMPT, max_tokens=12, **kwargs)


def test_with_a_draft_model(model, tokenizer, draft_model):
    options = {"sampler": make_sampler("top_k(1)"), "draft_model": draft_model}
    greedy = stream(model, tokenizer, PROMPT, max_tokens=12)
    assert stream(model, tokenizer, PROMPT, max_tokens=12, **options) == greedy


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_any_number_of_rows(dtype):
    sample = make_sampler("ban([[7]]) | top_k(1)")
    for shape in (1,), (5,), (), (2, 3):
        best = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        logits = mx.array((np.eye(8)[best] + 2 * np.eye(8)[7]).tolist(), getattr(mx, dtype))
        assert sample(logits).tolist() == best.tolist()


def test_rows_and_calls_draw_independently():
    sample = make_sampler("top_k(2)", seed=0)
    logprobs = mx.log(mx.array([[0.2, 0.1, 0.6, 0.1]] * 400))
    first, second = sample(logprobs).tolist(), sample(logprobs).tolist()
    assert first != second
    assert set(first) == {0, 2}
    assert abs(first.count(0) - 100) < 5 * (400 * 0.25 * 0.75) ** 0.5


def test_seeds():
    def draws(seed):
        return make_sampler("", seed=seed)(mx.zeros((8, 100))).tolist()

    assert draws(1) == draws(1) != draws(2)
    mx.random.seed(0)
    first, second = draws(None), draws(None)
    mx.random.seed(0)
    assert draws(None) == first != second


@pytest.mark.parametrize(
    "chain",
    [
        "repetition_penalty(1.2)",
        "dry(0.8, breakers=[])",
        "no_repeat_ngram(2)",
        "ban([[1, 2]])",
        "min_length(3)",
        'logit_bias({"a": 1})',
        "mirostat(3)",
        "adaptive_p(0.3)",
        'choice(["a"])',
    ],
)
def test_a_refusal_names_the_call_to_use(chain):
    with pytest.raises(SamplerError, match=r"Use generate_kwargs\(chain, tokenizer\)"):
        make_sampler(f"top_k(5) | {chain}")


@pytest.mark.parametrize(
    ("values", "settings"),
    [((), {}), ((), {"temp": 0.7}), ((0.7,), {}), ((0.7, 0.9), {}), (("top_k(5)",), {"temp": 0.7})],
)
def test_mlx_lms_own_arguments_are_refused_with_the_fix(values, settings):
    with pytest.raises(SamplerError, match=r"write make_sampler\('top_p\(0.9\) \| temperature"):
        make_sampler(*values, **settings)
