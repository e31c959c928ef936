"""The chain is the whole of sampling, whatever the engine and the model would add."""

import pytest
import torch
import transformers
from torch.testing import assert_close

from samplers_transformers import Processor, generate_kwargs

PROMPT = [[5, 6, 7, 5, 6]]
HOSTILE = {
    "do_sample": True,
    "num_beams": 3,
    "temperature": 0.3,
    "top_k": 2,
    "top_p": 0.4,
    "min_p": 0.5,
    "top_h": 0.4,
    "typical_p": 0.3,
    "epsilon_cutoff": 0.1,
    "eta_cutoff": 0.1,
    "renormalize_logits": True,
    "repetition_penalty": 3.0,
    "encoder_repetition_penalty": 3.0,
    "no_repeat_ngram_size": 2,
    "encoder_no_repeat_ngram_size": 2,
    "sequence_bias": [[[9], 5.0]],
    "bad_words_ids": [[10]],
    "exponential_decay_length_penalty": (1, 1.5),
    "guidance_scale": 2.0,
    "remove_invalid_values": True,
    "penalty_alpha": 0.6,
}


def make_hostile(model):
    for name, value in HOSTILE.items():
        if hasattr(model.generation_config, name):
            setattr(model.generation_config, name, value)
    return model


@pytest.mark.parametrize("kind", ["model", "t5"])
@pytest.mark.parametrize("chain", ["temperature(2)", "temperature(0)"])
def test_the_chain_is_the_only_processor_left(request, kind, chain, tokenizer, run):
    model, built = make_hostile(request.getfixturevalue(kind)), []
    build = model._get_logits_processor
    model._get_logits_processor = lambda *a, **k: built.append(build(*a, **k)) or built[-1]
    output = run(model, PROMPT, **generate_kwargs(chain, tokenizer))
    assert [type(processor) for processor in built[0]] == [Processor]
    assert not hasattr(output, "beam_indices")


def test_a_config_passed_beside_the_kwargs_adds_nothing(model, tokenizer, run):
    config = transformers.GenerationConfig(do_sample=True, top_k=2, min_p=0.5, temperature=0.3)
    kwargs = generate_kwargs("temperature(2)", tokenizer)
    output = run(make_hostile(model), PROMPT, generation_config=config, **kwargs)
    assert_close(torch.stack(output.scores), torch.stack(output.logits) / 2)


@pytest.mark.parametrize("seed", [None, 3])
def test_temperature_alone_reaches_beyond_the_top_50(make_model, tokenizer, run, seed):
    # Token i has rank i, and those past 50 hold 36% of the mass.
    model = make_model(logits=[-token / 100 for token in range(96)])
    assert run(model, PROMPT, steps=40, do_sample=True).sequences.max() < 50
    kwargs = generate_kwargs("temperature(1)", tokenizer, seed=seed)
    assert run(model, PROMPT, steps=40, **kwargs).sequences.max() >= 50


@pytest.mark.parametrize("kind", ["model", "t5"])
@pytest.mark.parametrize(("penalty", "n"), [(5.0, 0), (1.0, 2), (1.1, 2), (0.5, 3)])
def test_greedy_equals_the_engines_own_options(request, kind, tokenizer, run, penalty, n):
    model, prompts = request.getfixturevalue(kind), [[5, 6, 7, 5, 6], [9, 9, 9, 8, 9]]
    chain = f"repetition_penalty({penalty}) | no_repeat_ngram({n}) | temperature(0)"
    ours = run(model, prompts, steps=40, **generate_kwargs(chain, tokenizer))
    theirs = run(model, prompts, steps=40, repetition_penalty=penalty, no_repeat_ngram_size=n)
    assert torch.equal(ours.sequences, theirs.sequences)
    assert not torch.equal(ours.sequences, run(model, prompts, steps=40).sequences)


@pytest.mark.parametrize("models_own", [1.0, 2.0])
def test_a_penalty_is_never_applied_twice(make_model, run, models_own):
    model = make_model(logits=[4, -1, 3])
    model.generation_config.repetition_penalty = models_own
    output = run(model, [[0, 1, 0]], steps=1, **generate_kwargs("repetition_penalty(2)", None))
    assert output.scores[0].tolist() == [[2, -2, 3]]
    assert output.logits[0].tolist() == [[4, -1, 3]]


def test_a_models_format_stays(model, tokenizer, run):
    best = run(model, PROMPT, steps=1).sequences[0, -1].item()
    model.generation_config.suppress_tokens = [best]
    ours = run(model, PROMPT, **generate_kwargs("top_k(1)", tokenizer)).sequences
    assert ours[0, 5] != best
    assert torch.equal(ours, run(model, PROMPT).sequences)


def test_a_greedy_chain_switches_the_engine_to_argmax(tokenizer):
    kwargs = generate_kwargs("top_k(5) | temperature(0)", tokenizer)
    assert kwargs["do_sample"] is False
    assert "top_k" not in kwargs


def test_overrides_replace_neutral_values(model, tokenizer, run):
    output = run(model, PROMPT, **generate_kwargs("temperature(2)", tokenizer, top_k=3))
    assert torch.stack(output.scores).isfinite().sum(-1).unique().tolist() == [3]


def test_the_callers_processors_run_before_the_chain(make_model, run):
    theirs = [transformers.SuppressTokensLogitsProcessor([0])]
    kwargs = generate_kwargs("top_k(1)", None, logits_processor=theirs)
    assert run(make_model(logits=[3, 1, 2]), [[1]], 2, **kwargs).sequences.tolist() == [[1, 2, 2]]
    assert len(theirs) == 1


def test_a_pipeline_adds_nothing(make_model, tokenizer):
    model, seen = make_hostile(make_model(logits=[-token / 100 for token in range(96)])), set()
    pipe = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
    kwargs = generate_kwargs("top_k(70)", tokenizer, max_new_tokens=60)
    for result in pipe("w5 w6", return_tensors=True, num_return_sequences=30, **kwargs):
        seen.update(result["generated_token_ids"][2:])
    assert seen == set(range(70))
