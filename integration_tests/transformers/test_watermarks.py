"""The engine's watermark stays, whoever draws. The engine's own processors are the oracles."""

import pytest
import torch
import transformers

from samplers import SamplerError
from samplers_transformers import Processor, generate_kwargs

GREEN = transformers.WatermarkingConfig(bias=4.0)
SYNTH_ID = transformers.SynthIDTextWatermarkingConfig(keys=list(range(1, 9)), ngram_len=3)
PROMPT = [[5, 6, 7]]


@pytest.fixture
def model(make_model):
    """Its tokens are almost equally likely, so that a mark is plain to see."""
    return make_model(logits=[-token / 100 for token in range(96)])


def z_scores(model, sequences):
    model.config.bos_token_id = 0
    detector = transformers.WatermarkDetector(model.config, "cpu", GREEN)
    return detector(sequences, return_dict=True).z_score


@pytest.mark.parametrize("place", ["model", "generate_kwargs"])
@pytest.mark.parametrize(
    ("chain", "seed"),
    [
        ("min_p(0.1)", None),
        ("min_p(0.1)", 1),
        ("temperature(0)", None),
        ("mirostat(6)", None),
        ("mirostat(6)", 1),
        (["min_p(0.1)", "min_p(0.1)", "mirostat(6)", "temperature(0)"], [1, None, 2, None]),
    ],
)
def test_the_detector_finds_the_mark(model, run, place, chain, seed):
    overrides = {"watermarking_config": GREEN} if place == "generate_kwargs" else {}
    model.generation_config.watermarking_config = None if overrides else GREEN
    kwargs = generate_kwargs(chain, None, seed=seed, **overrides)
    assert z_scores(model, run(model, PROMPT * 4, 40, **kwargs).sequences).min() > 5


def test_a_plain_processor_keeps_the_mark(model, run):
    processors = transformers.LogitsProcessorList([Processor("min_p(0.1)", seed=1)])
    output = run(model, PROMPT, 40, logits_processor=processors, watermarking_config=GREEN)
    assert z_scores(model, output.sequences) > 5


def test_a_caller_may_switch_the_mark_off(model, run):
    model.generation_config.watermarking_config = GREEN
    kwargs = generate_kwargs("min_p(0.1)", None, seed=1, watermarking_config=None)
    assert z_scores(model, run(model, PROMPT, 40, **kwargs).sequences) < 3


def test_greedy_text_is_the_engines_own(model, run):
    model.generation_config.watermarking_config = GREEN
    ours = run(model, PROMPT, 20, **generate_kwargs("temperature(0)", None))
    assert torch.equal(ours.sequences, run(model, PROMPT, 20).sequences)


@pytest.mark.parametrize("config", [GREEN, SYNTH_ID], ids=["green list", "SynthID"])
def test_a_seed_still_repeats_and_the_mark_revives_no_token(model, run, config):
    kwargs = generate_kwargs("top_k(10)", None, seed=1, watermarking_config=config)
    first, again = (run(model, PROMPT, 20, **kwargs).sequences for _ in range(2))
    assert torch.equal(first, again)
    assert first.max() < 10


def test_synth_id_marks_a_seeded_draw(model, run):
    def mean_g(**overrides):
        kwargs = generate_kwargs("min_p(0.1)", None, seed=1, **overrides)
        sequences = run(model, PROMPT * 4, 40, **kwargs).sequences[:, 3:]
        return SYNTH_ID.construct_processor(96, "cpu").compute_g_values(sequences).float().mean()

    assert mean_g() < 0.56
    assert mean_g(watermarking_config=SYNTH_ID) > 0.66


@pytest.mark.parametrize("chain", ["temperature(0)", "mirostat(3)", "adaptive_p(0.5)"])
def test_synth_id_is_refused_where_the_chain_leaves_no_choice(model, run, chain):
    model.generation_config.watermarking_config = SYNTH_ID
    with pytest.raises(SamplerError, match="SynthID watermark cannot mark"):
        run(model, PROMPT, **generate_kwargs(chain, None))


def test_two_marks_at_once_are_refused(model, run, monkeypatch):
    monkeypatch.setenv("SAMPLERS_WATERMARK_MAIN", "1")
    kwargs = generate_kwargs('watermark("main")', None, watermarking_config=GREEN)
    with pytest.raises(SamplerError, match="only one watermark"):
        run(model, PROMPT, 2, **kwargs)
