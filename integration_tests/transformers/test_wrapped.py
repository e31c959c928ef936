"""transformers' own logits processors, inside a chain."""

import numpy as np
import pytest
import torch
import transformers

import samplers
from samplers import MinP, SamplerError, Temperature, parse
from samplers_transformers import Wrapped, generate_kwargs

PROMPTS = [[5, 6, 5, 6, 7, 5], [9, 9, 3, 9, 4, 8]]
PROCESSORS = [
    transformers.RepetitionPenaltyLogitsProcessor(1.7),
    transformers.NoRepeatNGramLogitsProcessor(2),
    transformers.SequenceBiasLogitsProcessor([[[7, 5, 11], 9.0], [[4], 2.0]]),
    transformers.MinNewTokensLengthLogitsProcessor(6, 3, eos_token_id=1),
    transformers.TopKLogitsWarper(3),
]


@pytest.mark.parametrize("processor", PROCESSORS, ids=lambda one: type(one).__name__)
def test_it_gives_the_scores_that_it_gives_in_transformers(model, tokenizer, run, processor):
    theirs = run(model, PROMPTS, do_sample=False, logits_processor=[processor])
    ours = run(model, PROMPTS, **generate_kwargs(Wrapped(processor), tokenizer, do_sample=False))
    torch.testing.assert_close(ours.scores, theirs.scores)
    assert not torch.equal(torch.stack(ours.scores), torch.stack(ours.logits))


def test_it_runs_in_its_place_in_the_chain():
    wrapped, logits = Wrapped(transformers.TemperatureLogitsWarper(4.0)), torch.tensor([[0.0, 2.0]])
    assert samplers.apply(logits, wrapped | MinP(0.5)).tolist() == [[0, 0.5]]
    assert samplers.apply(logits, MinP(0.5) | wrapped).tolist() == [[-np.inf, 0.5]]


@pytest.fixture
def spy():
    def spy(input_ids, scores):
        spy.seen += input_ids.tolist()
        return scores

    spy.seen = []
    return spy


def test_it_is_given_each_row_without_padding(model, tokenizer, run, spy):
    mask = torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]])
    kwargs = generate_kwargs(Wrapped(spy), tokenizer, attention_mask=mask)
    result = run(model, [[0, 0, 5, 6], [7, 0, 8, 9]], steps=2, attention_mask=mask, **kwargs)
    first, second = result.sequences[:, 4].tolist()
    assert spy.seen == [[5, 6], [7, 0, 8, 9], [5, 6, first], [7, 0, 8, 9, second]]


def test_a_long_history_is_not_cut(spy):
    prompt = [token % 7 for token in range(9000)]
    samplers.apply(torch.zeros(2, 7), Wrapped(spy), prompts=[prompt, [3]], outputs=[[1, 2], []])
    assert sorted(spy.seen) == [[*prompt, 1, 2], [3]]


def test_logprobs_and_gradients_pass_through_it():
    processor, prompt, output = PROCESSORS[0], [0, 3], [1, 3, 2]
    logits = torch.tensor(np.random.default_rng(0).normal(size=(1, 3, 5)), requires_grad=True)
    ours = samplers.logprobs(logits, Wrapped(processor), prompts=[prompt], outputs=[output])[0]
    rows = [processor(torch.tensor([prompt + output[:t]]), logits[:, t]) for t in range(3)]
    theirs = torch.cat(rows).log_softmax(1)[range(3), output]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(one.sum(), logits) for one in (ours, theirs)))


def test_text_cannot_name_it():
    chain = Wrapped(PROCESSORS[0]) | Temperature(2)
    assert str(chain) == "wrapped(<RepetitionPenaltyLogitsProcessor>) | temperature(2)"
    with pytest.raises(SamplerError):
        parse(str(chain))
    with pytest.raises(SamplerError, match="Unknown sampler 'wrapped'"):
        parse("wrapped('transformers.TopKLogitsWarper')")


def test_two_processors_of_one_class_are_told_apart():
    chains = [Wrapped(transformers.TemperatureLogitsWarper(t)) for t in (2.0, 4.0)]
    assert samplers.apply(torch.tensor([[0.0, 8.0]] * 2), chains).tolist() == [[0, 4], [0, 2]]


@pytest.mark.parametrize("given", ["top_k", transformers.TopKLogitsWarper])
def test_what_is_no_processor_is_refused(given):
    with pytest.raises(SamplerError, match="wrapped: processor"):
        Wrapped(given)


def test_other_arrays_are_named_in_a_warning():
    with pytest.warns(RuntimeWarning, match="needs torch tensors; got ndarray"):
        samplers.apply(np.zeros((1, 3)), Wrapped(PROCESSORS[0]))
