"""`generate_kwargs` and `insert_kwargs` beside mlx-lm's features."""

import numpy as np
import pytest

from integration_tests.mlx.engine import loops, mlx_lm, mx, run_batch, stream

# isort: split
from integration_tests.conformance import cases, checks, tokens
from integration_tests.conformance.driver import Reply, Request
from integration_tests.conformance.languages import SCHEMA
from samplers import SamplerError
from samplers_mlx import generate_kwargs, insert_kwargs, make_sampler

PROMPT = tokens.encode("aaaaaaaa bbbb abcacb")
# One penalty counts the prompt and the other does not, so both its tokens and its end matter.
CHAIN = f'{cases.FEW} | frequency_penalty(0.9, scope="all") | presence_penalty(2) | temperature(2)'
MIROSTAT = "temperature(2) | mirostat(5, 0.5)"


@pytest.fixture
def make(tokenizer):
    def make(chain=CHAIN, seed=1, max_tokens=12, **options):
        return generate_kwargs(chain, tokenizer, seed=seed, max_tokens=max_tokens, **options)

    return make


@pytest.fixture
def run(model, tokenizer):
    return lambda kwargs, prompt=PROMPT, **more: stream(model, tokenizer, prompt, **kwargs, **more)


def cache_of(model, prefix):
    cache = loops.make_prompt_cache(model)
    model(mx.array([prefix]), cache=cache)
    return cache


def test_the_three_loops_agree(model, tokenizer, make, run):
    output = run(make())
    assert len(output) == 12
    assert [token for token, _ in loops.generate_step(mx.array(PROMPT), model, **make())] == output
    assert mlx_lm.generate(model, tokenizer, PROMPT, **make()) == tokens.decode(output)


@pytest.mark.parametrize("chain", [CHAIN, MIROSTAT, SCHEMA], ids=["history", "memory", "grammar"])
def test_kwargs_can_be_used_again(make, run, chain):
    kwargs = make(chain)
    for prompt in PROMPT, PROMPT * 3, PROMPT[:1], PROMPT[:1], PROMPT:
        assert run(kwargs, prompt) == run(make(chain), prompt)


@pytest.mark.parametrize("chain", [CHAIN, MIROSTAT, SCHEMA], ids=["history", "memory", "grammar"])
def test_kwargs_can_be_used_again_where_no_start_is_announced(make, run, chain):
    kwargs = {**make(chain), "prompt_progress_callback": None}  # as in mlx-vlm
    for prompt in PROMPT, PROMPT * 3, PROMPT[:5], PROMPT:
        assert run(kwargs, prompt) == run(make(chain), prompt)


def test_a_grammar_lets_the_model_run_before_it_makes_its_mask(make, monkeypatch):
    started, logits = [], mx.zeros((1, tokens.SIZE))
    monkeypatch.setattr(mx, "async_eval", started.append)
    for chain in CHAIN, SCHEMA:
        make(chain)["logits_processors"][0](mx.array(PROMPT), logits)
    assert [array is logits for array in started] == [True]


def test_without_a_seed_each_start_takes_one_from_mlx(make, run):
    kwargs = make("temperature(3)", seed=None)
    mx.random.seed(7)
    first, second = run(kwargs), run(kwargs)
    mx.random.seed(7)
    assert run(kwargs) == first != second


def test_a_prompt_cache(model, make, run):
    def cached(**options):
        return run(make(**options), PROMPT[-3:], prompt_cache=cache_of(model, PROMPT[:-3]))

    assert cached(prompt=PROMPT) == cached(prompt=mx.array(PROMPT)) == run(make()) != cached()


def test_a_prompt_cache_in_a_batch(model, tokenizer, make, run):
    cached = {"caches": [cache_of(model, PROMPT[:-3])], "all_tokens": [PROMPT[:-3]]}
    kwargs = insert_kwargs([CHAIN], tokenizer, seeds=[1])
    [row] = run_batch(model, tokenizer, [PROMPT[-3:]], max_tokens=[12], **cached, **kwargs)
    assert [response.token for response in row] == run(make())


@pytest.mark.parametrize("drafts", [1, 3])
@pytest.mark.parametrize("chain", [CHAIN, f"{SCHEMA} | temperature(3)"], ids=["history", "grammar"])
def test_a_draft_model_changes_nothing(model, tokenizer, draft_model, make, run, chain, drafts):
    expected = run(make(chain, max_tokens=30))
    drafting = {"draft_model": draft_model, "num_draft_tokens": drafts}
    kwargs = make(chain, max_tokens=30, prompt=PROMPT, **drafting)
    for _ in range(2):
        pieces = list(mlx_lm.stream_generate(model, tokenizer, PROMPT, **kwargs))
        assert [piece.token for piece in pieces] == expected
        assert {piece.from_draft for piece in pieces} == {True, False}


@pytest.mark.parametrize("chain", [MIROSTAT, "adaptive_p(0.3)"])
def test_memory_is_refused_with_a_draft_model(draft_model, make, run, chain):
    with pytest.raises(SamplerError, match="Leave out draft_model"):
        make(chain, draft_model=draft_model)
    kwargs = make(chain)
    with pytest.raises(SamplerError, match="Leave out draft_model"):
        run(kwargs, draft_model=draft_model)


@pytest.mark.parametrize("chain", [CHAIN, MIROSTAT, SCHEMA], ids=["history", "memory", "grammar"])
def test_embeddings_with_an_empty_prompt(model, make, run, chain):
    embeddings = model.model.embed_tokens(mx.array(PROMPT))
    bare = make(chain, input_embeddings=embeddings)
    whole = make(chain, input_embeddings=embeddings, prompt=PROMPT)
    assert run(whole, []) == run(whole, []) == run(make(chain))
    assert run(bare, []) == run(make(chain, prompt=[]))


@pytest.mark.parametrize(
    "case",
    [Request("frequency_penalty(2) | top_k(3)", "x", 8), Request(MIROSTAT, "x", 8, seed=1)],
    ids=cases.name,
)
def test_a_prompt_of_one_token(model, make, case):
    kwargs = make(case.chain, case.seed, case.max_tokens)
    output, rows = zip(*loops.generate_step(mx.array(case.prompt), model, **kwargs), strict=True)
    output = list(output[: output.index(tokens.END) + 1] if tokens.END in output else output)
    checks.assert_conforms(case, Reply(output, np.array(mx.stack(list(rows)))))


def test_a_bfloat16_model_is_sampled_in_float32(load, make):
    model, seen = load()[0], []
    model.set_dtype(mx.bfloat16)
    spy = [lambda _, logits: seen.append(logits) or logits]
    kwargs = make("temperature(0.7)", logits_processors=spy)
    _, logprobs = next(loops.generate_step(mx.array(PROMPT), model, **kwargs))
    assert (seen[0].dtype, logprobs.dtype) == (mx.bfloat16, mx.float32)
    scaled = np.array(seen[0][0].astype(mx.float32), np.float64) / 0.7
    np.testing.assert_allclose(np.array(logprobs), scaled - np.logaddexp.reduce(scaled), atol=1e-4)


def test_overrides_run_before_the_chain(make, run):
    progress = []
    kwargs = make(
        "top_k(1)",  # after this cut, no boost could bring a token back
        max_tokens=3,
        logits_processors=[lambda _, logits: logits + 99 * (mx.arange(tokens.SIZE) == 40)],
        prompt_progress_callback=lambda *counts: progress.append(counts),
    )
    assert run(kwargs) == [40] * 3
    assert (progress[0], progress[-1]) == ((0, len(PROMPT)), (len(PROMPT), len(PROMPT)))


def test_end_tokens_replace_the_tokenizers(make, run):
    kwargs = make("logit_bias({40: 99}) | min_length(2)", max_tokens=4, end_tokens=[40])
    assert [token == 40 for token in run(kwargs)] == [False, False, True, True]


def test_a_row_with_no_live_token_gives_a_valid_id(make, run):
    kwargs = make("top_k(2)", max_tokens=2, logits_processors=[lambda _, x: x - mx.inf])
    assert run(kwargs) == [0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": mx.argmax}, "whole of sampling"),
        ({"prompt": "text"}, "prompt"),
        ({"seed": "one"}, "seed"),
        ({"chain": "ban([[9999]])"}, "must be below"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, options, message):
    with pytest.raises(SamplerError, match=message):
        make(**options)


def test_insert_kwargs_takes_lists(tokenizer):
    with pytest.raises(SamplerError, match="a chain for each prompt"):
        insert_kwargs("top_k(2)", tokenizer)
    for seeds in 1, [1]:
        with pytest.raises(SamplerError, match="each of the 2 chains"):
            insert_kwargs(["", ""], tokenizer, seeds=seeds)


# mlx-lm's half-built BatchGenerator fails again in its __del__.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_batch_generate_does_not_take_the_kwargs(model, tokenizer, make):
    with pytest.raises(TypeError, match="prompt_progress_callback"):
        mlx_lm.batch_generate(model, tokenizer, [PROMPT, PROMPT], **make())


def test_batch_generate_takes_a_sampler(model, tokenizer):
    sampler = make_sampler(f"logit_bias({{{tokens.IDS['x']}: 99}})")
    reply = mlx_lm.batch_generate(model, tokenizer, [PROMPT, [9]], max_tokens=3, sampler=sampler)
    assert reply.texts == ["xxx", "xxx"]
