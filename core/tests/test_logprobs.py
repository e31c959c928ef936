"""`samplers.logprobs` against the oracle, and its gradients against finite differences."""

import dataclasses

import numpy as np
import pydantic
import pytest

import oracle
import runners
import samplers
from random_inputs import MAKERS, WITHOUT_MEMORY, Dice
from runners import read
from samplers import Chain, Sampler, SamplerError, TopK, parse, primitives
from samplers.batch.logprobs import rollout

VOCAB, STEPS = 40, 7
MIXED = [
    "temperature(0.7) | top_p(0.9)",
    "dry(0.8, breakers=[]) | min_p(0.02) | xtc(0.5, 0.05) | temperature(1.3)",
    "repetition_penalty(1.5) | xtc(0.5, 0.05) | temperature(2) | xtc(0.5, 0.05)",
    "top_k(20) | dynamic_temperature(0.5, 2, 0.5) | top_p(0.8)",
    "top_k(9) | quadratic_smoothing(0.3, 2) | ban([[3]]) | temperature(2)",
    "top_k(1) | dynamic_temperature(0, 2, 0.5)",
    "when(position(3), temperature(2) | top_k(5), otherwise=xtc(0.5, 0.05)) | xtc(0.5, 0.05)",
    "when(position(2, 3), force([4, 5])) | temperature(0.5)",
    "when(position(4), force_end()) | temperature(0.5)",
    "length_decay(1, 1.5) | temperature(0.9) | watermark('a')",
    "frequency_penalty(2) | temperature(0)",
    "repetition_penalty(2) | temperature(0)",
]
LIBRARIES = [one for one in runners.FLOAT32 if one.backend == "array"]


@pytest.fixture(autouse=True)
def _several_chunks_and_a_secret(monkeypatch):
    monkeypatch.setattr(rollout, "_HOST_CHUNK", 4 * VOCAB)
    monkeypatch.setenv("SAMPLERS_WATERMARK_A", "5")


@dataclasses.dataclass
class Rolled:
    """What the oracle writes under a chain."""

    logits: np.ndarray
    expected: list
    kept: list
    arguments: dict


def rolled(chain, tokenizer=None, seed=0):
    logits = np.random.default_rng(seed).normal(0, 1.5, (STEPS, VOCAB)).astype(np.float32)
    request = oracle.Request(chain, [1, 2, 3, 1, 2], [], seed, tokenizer, [0, 6])
    expected, kept = [], []
    for row in logits:
        odds = oracle.logprobs(request, row)
        token = oracle.draw(request, odds)
        expected.append(odds[token])
        kept.append(np.flatnonzero(odds > -np.inf).tolist())
        request = dataclasses.replace(request, output=[*request.output, token])
    arguments = {"prompts": [request.prompt], "outputs": [request.output], "seeds": [seed]}
    arguments |= {"tokenizer": tokenizer, "end_tokens": request.end_tokens}
    return Rolled(logits[None], [expected], [kept], arguments)


def chains_for(name):
    dice = Dice(name)
    return [parse(name)] if name in MIXED else [Chain(MAKERS[name](dice)) for _ in range(3)]


@pytest.mark.parametrize("runner", LIBRARIES, ids=str)
@pytest.mark.parametrize("name", [*WITHOUT_MEMORY, *MIXED])
def test_recomputed_values_equal_the_oracles(runner, tokenizer, name):
    for seed, chain in enumerate(chains_for(name)):
        run = rolled(chain, tokenizer, seed)
        for kept in None, run.kept:
            found = samplers.logprobs(runner.logits(run.logits), chain, kept=kept, **run.arguments)
            np.testing.assert_allclose(read(found), run.expected, atol=1e-3, err_msg=str(chain))


@pytest.mark.parametrize("name", [*WITHOUT_MEMORY, *MIXED])
def test_gradients(tokenizer, name):
    torch = runners.require_torch()
    chain = chains_for(name)[0]
    run = rolled(chain, tokenizer)
    logits = torch.tensor(run.logits, dtype=torch.float64, requires_grad=True)
    for kept in None, run.kept:
        arguments = {**run.arguments, "kept": kept}
        assert torch.autograd.gradcheck(
            lambda x, given=arguments: samplers.logprobs(x, chain, **given), logits, fast_mode=True
        )


@pytest.mark.parametrize("chain", ["temperature(2) | top_k(2)", "repetition_penalty(2) | top_k(2)"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_dropped_token_and_the_padding_have_no_gradient(chain, dtype):
    torch = runners.require_torch()
    logits = torch.tensor([[[2.0, 2, 0]] * 3], dtype=getattr(torch, dtype), requires_grad=True)
    found = samplers.logprobs(logits, chain, outputs=[[0, 2]])
    assert found.tolist() == [[pytest.approx(-np.log(2)), -np.inf, 0]]
    found.sum().backward()
    slope = 0.25 if "temperature" in chain else 0.5
    assert logits.grad.tolist() == [[[slope, -slope, 0], [0, 0, 0], [0, 0, 0]]]


def test_each_row_has_its_own_chain_and_length():
    logits = np.log(np.float32([[[0.5, 0.3, 0.2]] * 2] * 3))
    found = samplers.logprobs(logits, ["top_k(2)", "", "force([2])"], outputs=[[1, 0], [], [2]])
    np.testing.assert_allclose(np.exp(found), [[3 / 8, 5 / 8], [1, 1], [1, 1]], rtol=1e-6)


def test_kept_replaces_the_cuts_and_needs_no_seed():
    logits, kept = np.log(np.float32([[[0.5, 0.3, 0.2]]])), np.array([[[2, 1, -1]]])
    found = samplers.logprobs(logits, "top_k(1) | xtc(0.5)", outputs=[[2]], kept=kept)
    assert np.exp(found).tolist() == [[pytest.approx(0.4)]]


@pytest.mark.parametrize("before", ["", "repetition_penalty(2) | "])
def test_a_grammar_is_followed(before):
    from benchmarks.schemas import byte_tokenizer

    tokenizer = byte_tokenizer()
    output = [*tokenizer.encode("b1x7"), tokenizer.eos_token_id]
    logits = np.zeros((1, 5, len(tokenizer)), np.float32)
    chain = before + 'regex("[ab][0-9]x[5-7]")'
    found = samplers.logprobs(logits, chain, outputs=[output], tokenizer=tokenizer)
    np.testing.assert_allclose(np.exp(-found), [[2, 10, 1, 3, 1]], rtol=1e-6)


@pytest.mark.parametrize(
    ("chain", "options", "message"),
    [
        ("mirostat()", {}, "mirostat depends on what it remembered"),
        ("adaptive_p(0.3)", {}, "adaptive_p depends on"),
        ("xtc(0.5)", {}, "xtc is random.*Pass seeds="),
        ("when(position(1), xtc(0.5) | temperature(2))", {}, "xtc is random"),
        ("", {"outputs": [[0, 0, 0]]}, "3 tokens, and logits 2 steps"),
        ("", {"outputs": [[-100]]}, "Leave out any padding"),
        ("", {"outputs": [[0], [0]]}, "outputs must have one entry"),
        ("", {"kept": [[]]}, "kept must have a list of ids for each"),
        ("", {"kept": [[[0]] * 3]}, "kept must have a list of ids for each"),
        ("", {"kept": np.ones((1, 1, 4), bool)}, "not a mask"),
        ("", {"kept": [[[1]]]}, "kept lacks the output's token 0 at step 0"),
        ("", {"kept": [[[0, 9]]]}, "kept has the id 9"),
    ],
)
def test_refusals(chain, options, message):
    with pytest.raises(SamplerError, match=message):
        samplers.logprobs(np.zeros((1, 2, 4), np.float32), chain, **{"outputs": [[0]], **options})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda xp, x, _: x.new(x.numpy()), "failed: RuntimeError"),
        (lambda xp, x, _: x.detach() * 3, "has no gradient"),
        (lambda xp, x, _: xp.log(xp.softmax(x)), "gradient of own is NaN"),
    ],
)
def test_an_array_function_never_gives_a_wrong_gradient(function, message):
    @pydantic.dataclasses.dataclass(frozen=True)
    class Own(Sampler):
        def lower(self, vocabulary):
            return [primitives.Call(function)]

    logits = runners.require_torch().tensor([[[2.0, 1, 0]]], requires_grad=True)
    found = samplers.logprobs(logits, TopK(2) | Own(), outputs=[[0]])
    with pytest.raises(SamplerError, match=message):
        found.sum().backward()
